package rxe

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// ring is a queue shared with the kernel: a header, then slots. Indexes are
// stored masked, so one slot stays unused. The sizes are copied out, because
// the header reads as zeros once the mapping is released.
type ring struct {
	mapping *host.Mapping
	header  *rxeabi.QueueBuf
	slots   []byte
	shift   uint32
	mask    uint32
}

func mapRing(file host.File, info rxeabi.MmapInfo) (*ring, error) {
	mapping, err := file.Mmap(info.Offset, int(info.Size), host.Readable|host.Writable)
	if err != nil {
		return nil, err
	}
	header := view[rxeabi.QueueBuf](mapping.Bytes)
	return &ring{mapping, header, mapping.Bytes[unsafe.Sizeof(*header):], header.Log2ElemSize, header.IndexMask}, nil
}

// view reads mapped bytes as a struct, after a check of their length.
func view[T any](b []byte) *T { return (*T)(unsafe.Pointer(&b[:abi.Size[T]()][0])) }

func (r *ring) slot(index uint32) []byte { return r.slots[index<<r.shift:][:1<<r.shift] }

func (r *ring) indexes() (producer, consumer uint32) {
	producer, consumer = atomic.LoadUint32(&r.header.ProducerIndex), atomic.LoadUint32(&r.header.ConsumerIndex)
	runtime.KeepAlive(r)
	return producer & r.mask, consumer & r.mask
}

func (r *ring) empty() bool {
	producer, consumer := r.indexes()
	return producer == consumer
}

// reserve returns the next slot to produce, or nil if the ring is full.
func (r *ring) reserve() []byte {
	producer, consumer := r.indexes()
	if (producer+1)&r.mask == consumer {
		return nil
	}
	return r.slot(producer)
}

// produce hands the reserved slot to the kernel.
func (r *ring) produce() {
	producer, _ := r.indexes()
	atomic.StoreUint32(&r.header.ProducerIndex, (producer+1)&r.mask)
	runtime.KeepAlive(r)
}

func (r *ring) release() error {
	if r == nil {
		return nil
	}
	return r.mapping.Release()
}
