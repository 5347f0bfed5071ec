package mlx

// ringRegister stores value in a doorbell record and then copies size bytes,
// 8 or whole blocks, to a UAR register. It is one assembly
// function because write-combining buffers belong to a core, and the runtime
// does not move a goroutine that is in assembly.
//
//go:noescape
func ringRegister(record *uint32, register, from *byte, value, size uint32)

// fenceFromDevice keeps the reads of a CQE behind the read of its owner bit.
func fenceFromDevice()

// publishToDevice stores a doorbell record after the WQEs that it announces.
// The processor keeps stores in order.
func publishToDevice(record *uint32, value uint32) { storeRelease(record, value) }
