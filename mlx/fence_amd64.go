package mlx

// ringRegister stores value in a doorbell record and then copies size bytes,
// 8 or whole blocks, to a UAR register. It is one assembly
// function because write-combining buffers belong to a core, and the runtime
// does not move a goroutine that is in assembly.
//
//go:noescape
func ringRegister(record *uint32, register, from *byte, value, size uint32)

// fenceFromDevice keeps the reads of a CQE behind the read of its owner bit.
//
// It needs no instruction. x86 never reorders two loads of write-back memory (Intel
// SDM vol. 3A, "Memory Ordering"), the rings are such memory, and DMA to it is
// coherent. The owner bit is loaded atomically, so the compiler keeps the order too.
// Linux's mlx5 Ethernet driver (dma_rmb), UCX and DPDK read the same CQEs in this
// way. libmlx5 has an LFENCE here, which takes twice as long as the rest of a poll.
func fenceFromDevice() {}

// publishToDevice stores a doorbell record after the WQEs that it announces.
// The processor keeps stores in order.
func publishToDevice(record *uint32, value uint32) { storeRelease(record, value) }
