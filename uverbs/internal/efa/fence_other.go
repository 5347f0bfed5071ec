//go:build !amd64 && !arm64

package efa

// Other processors have no device fences here. What follows is enough for the
// simulator; uverbs refuses to drive a real adapter with it.

func ringSends(q *SendQueue, posted uint64) {
	for ; q.rung != posted; q.rung++ {
		q.llq[q.rung&q.mask] = q.staged[q.free[q.rung&q.mask]]
	}
	*q.bell.register = uint32(uint16(posted))
}

func fenceToDevice()   {}
func fenceFromDevice() {}
