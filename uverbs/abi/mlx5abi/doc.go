// Package mlx5abi holds the private part of the mlx5 driver's user ABI, generated
// from Linux's rdma/mlx5-abi.h and rdma/mlx5_user_ioctl_*.h. Names lose their
// prefix: struct mlx5_ib_create_qp is [CreateQP]. Any name may change in any release.
package mlx5abi
