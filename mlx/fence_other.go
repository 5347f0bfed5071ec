//go:build !amd64 && !arm64

package mlx

import "unsafe"

// Other processors have no device fences here. What follows is enough for the
// simulator; uverbs refuses to drive a real adapter with it.

func ringRegister(record *uint32, register, from *byte, value, size uint32) {
	storeRelease(record, value)
	copy(unsafe.Slice(register, size), unsafe.Slice(from, size))
}

func fenceFromDevice() {}

func publishToDevice(record *uint32, value uint32) { storeRelease(record, value) }
