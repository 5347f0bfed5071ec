package efa

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

// plainStores says that any store comes after every earlier access, as on amd64,
// where sync/atomic would add the cost of a full barrier.
const plainStores = runtime.GOARCH == "amd64" && !raceDetector

// counter has one writer, and any number of readers.
type counter struct{ atomic.Uint64 }

// publish stores v after every earlier access.
func (c *counter) publish(v uint64) {
	if plainStores {
		*(*uint64)(unsafe.Pointer(c)) = v
	} else {
		c.Store(v)
	}
}
