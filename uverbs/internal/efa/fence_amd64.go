package efa

// ringSends moves q.rung up to posted, copies those WQEs into the LLQ, and rings the
// doorbell, with the fences of libefa's efa_send_wr_complete. It is one assembly
// function because write-combining buffers belong to a core, and the runtime does
// not move a goroutine that is in assembly.
//
//go:noescape
func ringSends(q *SendQueue, posted uint64)

// fenceToDevice makes receive descriptors whole before the doorbell announces
// them. The processor keeps stores in order.
func fenceToDevice() {}

// fenceFromDevice keeps later accesses behind the reads of a CQE so far. x86 never
// lets a load of write-back memory pass another, nor a store pass a load (Intel SDM
// vol. 3A, "Memory Ordering"), so libefa's LFENCE is not needed.
func fenceFromDevice() {}
