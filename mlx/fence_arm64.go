package mlx

// ringRegister and fenceFromDevice are described in fence_amd64.go.
//
//go:noescape
func ringRegister(record *uint32, register, from *byte, value, size uint32)

func fenceFromDevice()

// fenceToDevice makes a WQE whole before the record announces it. sync/atomic
// would order it for other cores only.
func fenceToDevice()

func publishToDevice(record *uint32, value uint32) {
	fenceToDevice()
	storeRelease(record, value)
}
