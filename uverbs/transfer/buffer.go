package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/locality"
)

// Buffer is memory that an engine's transfers can use, and its admitted peers reach.
type Buffer struct {
	engine   *Engine
	id       uint64
	size     int
	memory   []byte // nil for a dma-buf
	readOnly bool
	place    locality.Place
	closing  sync.Once
	closeErr error

	// These change under both of the engine's locks.
	regions   []*uverbs.MR // by rail; nil where it is not registered
	placement placement
}

// Register lets the engine's transfers and peers read and write memory. The memory
// is locked, and counts against RLIMIT_MEMLOCK once for each adapter. Under such a
// limit, adapters beyond the first take it only while half of the limit stays free.
func (e *Engine) Register(memory []byte) (*Buffer, error) { return e.registerMemory(memory, false) }

// RegisterReadOnly is Register for memory that no transfer may change, such as a mapped file.
func (e *Engine) RegisterReadOnly(memory []byte) (*Buffer, error) {
	return e.registerMemory(memory, true)
}

func (e *Engine) registerMemory(memory []byte, readOnly bool) (*Buffer, error) {
	b := &Buffer{engine: e, size: len(memory), memory: memory, readOnly: readOnly, place: locality.OfMemory(e.host, memory)}
	return e.register(b, b.pinMemory)
}

// RegisterDMABuf is Register for a range of a dma-buf, such as GPU memory. The
// descriptor may be closed afterwards. gpu is the PCI address of the device that has
// the memory, so that the adapters nearest to it are used; with "" all are.
func (e *Engine) RegisterDMABuf(fd, offset, length int, gpu string) (*Buffer, error) {
	b := &Buffer{engine: e, size: length, place: locality.Place{Node: locality.NoNode}}
	if gpu != "" {
		var err error
		if b.place, err = locality.OfFunction(e.host, gpu); err != nil {
			return nil, fmt.Errorf("transfer: register a dma-buf: %w", err)
		}
	}
	return e.register(b, func(c *card) (*uverbs.MR, error) { return c.pd.RegisterDMABuf(fd, offset, length, b.access(c)) })
}

func (e *Engine) register(b *Buffer, pin func(*card) (*uverbs.MR, error)) (*Buffer, error) {
	e.pinning <- struct{}{}
	defer func() { <-e.pinning }()
	b.regions = make([]*uverbs.MR, len(e.rails))
	err := b.spread(nil, pin)
	if short, ok := errors.AsType[*uverbs.MemlockError](err); ok && e.shed(short.Pinned+short.Request, short.Limit) {
		err = b.spread(nil, pin)
	}
	if limits := e.host.Limits(); err == nil && limits.Memlock != host.Unlimited {
		e.shed(limits.Pinned, limits.Memlock) // the buffer may have taken the room that QPs need
	}
	if err == nil && b.memory != nil && b.place.Node == locality.NoNode {
		b.place = locality.OfMemory(e.host, b.memory) // untouched pages got their node just now
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		err = errEngineClosed
	}
	if err != nil {
		return nil, fmt.Errorf("transfer: %w", err)
	}
	e.serial++
	b.id, e.buffers[e.serial] = e.serial, b
	b.moved()
	return b, nil
}

func (b *Buffer) access(c *card) uverbs.Access {
	// Nothing here watches memory for a last byte, and without relaxed ordering PCIe can halve the rate.
	access := uverbs.RemoteRead | uverbs.RelaxedOrdering
	if !b.readOnly {
		access |= uverbs.LocalWrite
		if c.service.Has(uverbs.OpWrite) {
			access |= uverbs.RemoteWrite
		}
	}
	return access
}

func (b *Buffer) pinMemory(c *card) (*uverbs.MR, error) { return c.pd.Register(b.memory, b.access(c)) }

// Bytes returns the buffer's memory, or nil for a dma-buf.
func (b *Buffer) Bytes() []byte { return b.memory }

// Descriptor returns the name by which peers know the buffer.
func (b *Buffer) Descriptor() Descriptor {
	return Descriptor{engine: b.engine.id, buffer: b.id, size: b.size}
}

// Close ends the transfers that use the buffer, the peers' too, and deregisters it.
// Once it has returned nil, nothing reads or changes the memory.
func (b *Buffer) Close() error {
	b.closing.Do(func() {
		e := b.engine
		e.mu.Lock()
		delete(e.buffers, b.id)
		jobs := e.abort(errBufferClosed, func(j *job) bool { return j.local == b })
		// A key that is withdrawn under a peer would break its lanes, or come to mean other memory.
		var revoked sync.WaitGroup
		for _, g := range e.guests {
			if g.known[b.id] {
				delete(g.known, b.id)
				revoked.Go(func() {
					if _, err := g.call(context.Background(), message{Kind: kindRevoke, Buffer: b.id}); err != nil {
						<-g.gone
					}
				})
			}
		}
		e.mu.Unlock()
		await(jobs)
		revoked.Wait()

		e.pinning <- struct{}{}
		defer func() { <-e.pinning }()
		for _, mr := range b.regions {
			if mr != nil {
				b.closeErr = errors.Join(b.closeErr, mr.Close())
			}
		}
	})
	return b.closeErr
}
