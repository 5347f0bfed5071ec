package traffic

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// path is the call that posts a flow's requests. All but the first are compiled into the loop.
type path uint8

const (
	viaPost path = iota
	viaSend
	viaSendInline
	viaSendTo
	viaWrite
	viaRead
)

// sender is the state of a flow's send queue during a run.
type sender struct {
	meter
	posted, depth int64
	signal, batch uint64
	unsignalled   uint64 // posted since the last request that asked for a completion

	path                 path
	first                uverbs.Buffer
	bytes                []byte // from the first slot on
	offset, stride, span uint64

	work   uverbs.Work
	buffer [1]uverbs.Buffer
	inline [1][]byte
}

// prepare works out all that is the same for each request of the load.
func (f *Flow) prepare() {
	s, load, transport := &f.sender, &f.Load, f.QP.Type()
	*s = sender{}
	s.reset(load, load.Count)
	if load.Count == 0 {
		return
	}
	room := f.QP.Capacity().Sends
	depth := min(cmp.Or(load.Depth, room), room)
	s.depth, s.signal, s.batch = int64(depth), uint64(min(max(load.Signal, 1), depth)), uint64(max(load.Batch, 1))
	if !f.ordered {
		s.signal = 1
	}
	s.first, s.bytes = load.From.Buffer(0, load.Size), load.From.region(0).Bytes()[load.From.Offset:]
	s.stride, s.span = uint64(load.From.Stride), uint64(load.From.Stride*load.From.Count)
	s.work = uverbs.Work{Op: load.Op, To: f.To, SRQ: f.Peer.SRQ, Remote: f.Peer.Memory}
	if load.Op == uverbs.OpFetchAdd {
		s.work.Operand = 1
	}
	if load.Inline {
		s.work.Inline = s.inline[:]
	} else {
		s.work.Buffers = s.buffer[:]
	}
	switch connected := transport == uverbs.RC || transport == uverbs.UC; {
	case load.Shape != nil:
	case load.Op == uverbs.OpSend && addressed(transport) && !load.Inline:
		s.path = viaSendTo
	case !connected:
	case load.Op == uverbs.OpSend && load.Inline:
		s.path = viaSendInline
	case load.Inline:
	case load.Op == uverbs.OpSend:
		s.path = viaSend
	case load.Op == uverbs.OpWrite:
		s.path = viaWrite
	case load.Op == uverbs.OpRead:
		s.path = viaRead
	}
}

// refill posts as many requests as the load has room for.
func (f *Flow) refill() (err error) {
	s, qp := &f.sender, f.QP
	n := min(s.goal-s.posted, s.depth-(s.posted-s.completed))
	s.posted += n
	ends := s.posted == s.goal
	unsignalled, unrung, offset := s.unsignalled, uint64(0), s.offset
	for ; n > 0; n-- {
		var flags uverbs.Flags
		unsignalled++
		id := f.id | unsignalled
		if unsignalled == s.signal || n == 1 && ends {
			unsignalled = 0
		} else {
			flags = uverbs.Unsignaled
		}
		if unrung++; unrung == s.batch || n == 1 {
			unrung = 0
		} else {
			flags |= uverbs.More
		}
		buffer := s.first
		buffer.Addr += offset
		switch s.path {
		case viaWrite:
			err = qp.Write(id, flags, f.target(offset), buffer)
		case viaRead:
			err = qp.Read(id, flags, f.target(offset), buffer)
		case viaSend:
			err = qp.Send(id, flags, buffer)
		case viaSendInline:
			err = qp.SendInline(id, flags, s.bytes[offset:][:buffer.Len])
		case viaSendTo:
			err = qp.SendTo(id, flags, f.To, buffer)
		default:
			s.work.ID, s.work.Flags, s.work.Remote = id, flags, f.target(offset)
			s.buffer[0], s.inline[0] = buffer, s.bytes[offset:][:buffer.Len]
			if f.Load.Shape != nil {
				f.Load.Shape(s.posted-n, &s.work)
			}
			err = qp.Post(&s.work)
		}
		if err != nil {
			return err
		}
		if offset += s.stride; offset >= s.span {
			offset = 0
		}
	}
	s.unsignalled, s.offset = unsignalled, offset
	return nil
}

// target has no length, so that only the peer's adapter checks it.
func (f *Flow) target(offset uint64) uverbs.Remote {
	return uverbs.Remote{Addr: f.Peer.Memory.Addr + offset, Key: f.Peer.Memory.Key}
}

// Progress returns how many messages of the present run are posted and completed.
func (f *Flow) Progress() (posted, completed int64) { return f.sender.posted, f.sender.completed }

// stop lowers the goal to what is posted, and one more if that is needed to hear of the rest.
func (s *sender) stop() {
	s.goal = min(s.goal, s.posted+int64(min(s.unsignalled, 1)))
	s.due = min(s.due, s.goal)
}
