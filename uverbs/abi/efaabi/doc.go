// Package efaabi holds the private part of the EFA driver's user ABI, generated
// from Linux's rdma/efa-abi.h. Names lose their prefix: struct efa_ibv_create_cq is
// [CreateCQ]. Any name may change in any release.
package efaabi
