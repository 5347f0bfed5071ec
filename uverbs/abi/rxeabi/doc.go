// Package rxeabi holds the private part of soft-RoCE's user ABI, generated from
// Linux's rdma/rdma_user_rxe.h. Names lose their prefix: struct rxe_send_wqe is
// [SendWQE]. Any name may change in any release.
package rxeabi
