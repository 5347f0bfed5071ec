//go:build !amd64 && !arm64

package mlx

import "unsafe"

// Other processors have no device fences here. What follows is enough for the
// simulator; uverbs refuses to drive a real adapter with it.

func ringRegister(record *uint32, value uint32, register, ring *byte, offset, mask, size uint32) {
	storeRelease(record, value)
	to, from := unsafe.Slice(register, size), unsafe.Slice(ring, mask+1)
	copy(to[copy(to, from[offset:]):], from)
}

func fenceFromDevice() {}

func publishToDevice(record *uint32, value uint32) { storeRelease(record, value) }
