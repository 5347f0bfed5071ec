package efa

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

// mappings are the rings and registers of one object. Whatever points into
// them also refers to them, since their bytes stay valid only while it does.
type mappings struct {
	conn *command.Conn
	all  []*host.Mapping
	err  error // the first failure, after which nothing more is mapped
}

// add maps the pages that hold size bytes at offset. The kernel takes only that exact length.
func (m *mappings) add(key uint64, offset, size int, access host.Access) (mapping *host.Mapping) {
	if m.err != nil {
		return nil
	}
	page := m.conn.PageSize
	if mapping, m.err = m.conn.File.Mmap(key, (offset+size+page-1)&^(page-1), access); m.err != nil {
		m.err = fmt.Errorf("map a ring or doorbell: %w", m.err)
		return nil
	}
	m.all = append(m.all, mapping)
	return mapping
}

func (m *mappings) release() (err error) {
	for _, mapping := range m.all {
		err = errors.Join(err, mapping.Release())
	}
	return err
}

// mapRing maps a ring of entries. It returns nil after a failure.
func mapRing[T any](m *mappings, key uint64, offset, entries int, access host.Access) []T {
	size := entries * abi.Size[T]()
	mapping := m.add(key, offset, size, access)
	if mapping == nil {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&mapping.Bytes[offset:][:size][0])), entries)
}

// doorbell is a 32-bit register, which must never be read.
type doorbell struct {
	register *uint32
	offset   int
	rung     func(offset, length int, head [8]byte) // nil on a real adapter
}

func (m *mappings) doorbell(key uint64, offset uint32) doorbell {
	register := mapRing[uint32](m, key, int(offset), 1, host.Writable)
	if register == nil {
		return doorbell{}
	}
	return doorbell{&register[0], int(offset), m.all[len(m.all)-1].Rung}
}

// store rings the doorbell, and reports whether a simulated adapter must be told.
func (d *doorbell) store(value uint32) bool {
	if raceDetector { // a simulated adapter may sample the register
		atomic.StoreUint32(d.register, value)
	} else {
		*d.register = value
	}
	return d.rung != nil
}

//go:noinline
func (d *doorbell) tell(value uint32) {
	var head [8]byte
	le.PutUint32(head[:], value)
	d.rung(d.offset, 4, head)
}
