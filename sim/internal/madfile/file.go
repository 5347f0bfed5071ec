package madfile

import (
	"errors"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	maxAgents = 32
	// maxUnread is how many messages may wait before more are dropped.
	maxUnread = 200000
	// maxWrite stands for the kernel's running out of memory.
	maxWrite = 128 << 20
	// wakeLatency stands for the interrupt and the work queue by which Linux delivers
	// a MAD. It lets a window of answers arrive for one wake-up of the reader.
	wakeLatency = 5 * time.Microsecond

	shortHeaderSize = 56 // without the P_Key index
	longHeaderSize  = 64
)

// file is an open umad node.
type file struct {
	kernel.BaseFile
	device *Device

	agents     [maxAgents]*mads.Agent
	used       bool // an agent has been registered, which fixes the header
	longHeader bool
	orphaned   bool // its device was removed
	unread     []message
	spare      []mad.Message // bodies that have been read, for reuse
}

type message struct {
	header abi.MADHdr
	body   mad.Message
}

func (f *file) headerSize() int {
	if f.longHeader {
		return longHeaderSize
	}
	return shortHeaderSize
}

func (f *file) Release() {
	for id, agent := range f.agents {
		if agent != nil {
			agent.Close()
			f.agents[id] = nil
		}
	}
	f.unread = nil
	delete(f.device.files, f)
}

func (f *file) Write(c kernel.Call, buffer memory.Address, length int) (int, error) {
	if err := f.device.refusal(); err != nil {
		return 0, err
	}
	var h abi.MADHdr
	size := f.headerSize()
	if length < size+mad.ClassHeaderOffset {
		return 0, syscall.EINVAL
	}
	if err := c.Memory.Read(buffer, abi.Bytes(&h)[:size]); err != nil {
		return 0, err
	}
	switch {
	case h.ID >= maxAgents:
		return 0, syscall.EINVAL
	case f.agents[h.ID] == nil:
		return 0, syscall.EIO
	case h.GRHPresent == 0 && f.device.port.End.NeedsGRH: // as in rdma_check_ah_attr
		return 0, syscall.EINVAL
	case length > maxWrite:
		return 0, syscall.ENOMEM
	}
	m := f.newBody(length - size)
	defer f.recycle(m) // Send makes a copy
	if err := c.Memory.Read(buffer+memory.Address(size), m); err != nil {
		return 0, err
	}
	to := mads.Address{
		LID: ib.LID(h.LID.Get()), QPN: ib.QPN(h.QPN.Get()), SL: ib.SL(h.SL), PathBits: h.PathBits, PKeyIndex: h.PKeyIndex,
		Global: h.GRHPresent != 0, GIDIndex: h.GIDIndex, HopLimit: h.HopLimit, TrafficClass: h.TrafficClass,
		FlowLabel: h.FlowLabel.Get(), GID: h.GID,
	}
	err := f.agents[h.ID].Send(to, m, mads.Wait{
		Timeout: time.Duration(h.TimeoutMs) * time.Millisecond, Retries: h.Retries,
		Done: func(from mads.Address, m mad.Message, err error) {
			if err == nil {
				f.received(h.ID, from, m)
			} else if errors.Is(err, syscall.ETIMEDOUT) {
				h.Status = abi.ErrnoNumber(syscall.ETIMEDOUT)
				f.push(h, m[:mad.HeaderSize])
			}
		},
	})
	if err != nil {
		return 0, err
	}
	return length, nil
}

func (f *file) received(id uint32, from mads.Address, m mad.Message) {
	if len(f.unread) > maxUnread {
		return
	}
	h := abi.MADHdr{ID: id, Length: uint32(f.headerSize() + len(m)), SL: uint8(from.SL), PathBits: from.PathBits, PKeyIndex: from.PKeyIndex}
	h.QPN.Set(uint32(from.QPN))
	h.LID.Set(uint16(from.LID))
	if from.Global {
		h.GRHPresent, h.GIDIndex, h.HopLimit, h.TrafficClass, h.GID = 1, from.GIDIndex, from.HopLimit, from.TrafficClass, from.GID
		h.FlowLabel.Set(from.FlowLabel)
	}
	f.push(h, m)
}

func (f *file) push(h abi.MADHdr, m mad.Message) {
	body := f.newBody(len(m))
	copy(body, m)
	f.unread = append(f.unread, message{h, body})
	f.Readiness().Set(true)
}

func (f *file) newBody(size int) mad.Message {
	last := len(f.spare) - 1
	if size != mad.Size || last < 0 {
		return make(mad.Message, size)
	}
	body := f.spare[last]
	f.spare = f.spare[:last]
	return body
}

func (f *file) recycle(body mad.Message) {
	const mostSpare = 64
	if len(body) == mad.Size && len(f.spare) < mostSpare {
		f.spare = append(f.spare, body)
	}
}

// Read returns one message. One that does not fit stays queued; if its first
// MAD fits, the caller gets that, with the header that says how long it is.
func (f *file) Read(c kernel.Call, buffer memory.Address, length int) (int, error) {
	size := f.headerSize()
	switch {
	case length < size:
		return 0, syscall.EINVAL
	case f.orphaned:
		return 0, syscall.EIO
	case len(f.unread) == 0:
		return 0, syscall.EAGAIN
	}
	m := &f.unread[0]
	body := m.body
	if length < size+len(body) {
		if len(body) <= mad.Size || length < size+mad.Size {
			return 0, syscall.EINVAL
		}
		body = body[:mad.Size]
	}
	if err := c.Memory.Write(buffer, abi.Bytes(&m.header)[:size]); err != nil {
		return 0, err
	}
	if err := c.Memory.Write(buffer+memory.Address(size), body); err != nil {
		return 0, err
	}
	if len(body) < len(m.body) {
		return 0, syscall.ENOSPC
	}
	f.recycle(body)
	f.unread[0], f.unread = message{}, f.unread[1:]
	f.Readiness().Set(len(f.unread) > 0)
	return size + len(body), nil
}
