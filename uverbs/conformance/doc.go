// Package conformance exports nothing. Its tests are one table of cases, which
// runs unchanged on the simulator, on soft-RoCE in a VM, and on real adapters:
//
//	go test ./uverbs/conformance -run '^TestConformance$' -devices mlx5_0,mlx5_1
package conformance
