package mlx

import (
	"sync"
	"sync/atomic"
)

// CQConfig is the memory and the number of a completion queue.
type CQConfig struct {
	Memory    []byte // CQSize bytes, formatted by FormatCQ
	Record    *[RecordSize]byte
	Register  Register // of any offset: the arm doorbell has its own
	Number    uint32
	Directory *Directory
	Trace     func(Event) // may be nil
}

// CQ is a completion ring. The adapter writes each CQE with an owner bit that
// flips every lap, so that nothing has to be cleared.
type CQ struct {
	ring      []byte
	mask      uint32 // entries - 1
	index     uint32 // CQEs consumed
	record    *uint32
	directory *Directory
	careful   atomic.Bool   // tracing, or there are orphans
	events    atomic.Uint32 // completion events received

	config CQConfig

	mu      sync.Mutex // guards what follows, and a change of ring
	orphans map[uint32]orphan
	swept   uint32 // index at the last sweep of orphans
	lanes   map[*SRQ]*returnLane
}

// Places in a CQE.
const (
	cqePathBits  = 17
	cqeSourceLID = 22
	cqeSource    = 24 // GRH, SL and source QP
	cqeUserIndex = 32
	cqeImm       = 36 // or the invalidated key, or the P_Key index
	cqeLen       = 44
	cqeTimestamp = 48
	cqeVendor    = 54
	cqeSyndrome  = 55
	cqeQPN       = 56
	cqeLastWord  = 60 // WQE index, signature, opcode and owner
	cqeOwner     = 63

	mask24 = 0xffffff
)

// FormatCQ marks every entry of a new ring as never written.
func FormatCQ(memory []byte) {
	for i := cqeOwner; i < len(memory); i += blockSize {
		memory[i] = byte(CQEInvalid) << 4
	}
}

// NewCQ starts an empty queue.
func NewCQ(c CQConfig) *CQ {
	const armRegister = 0x20
	c.Register.Offset, c.Register.BlueFlame = armRegister, 0
	c.Register.check()
	cq := &CQ{record: word(c.Record[:4]), directory: c.Directory, config: c}
	cq.setRing(c.Memory)
	cq.careful.Store(c.Trace != nil)
	return cq
}

func (c *CQ) setRing(memory []byte) {
	if len(memory) != CQSize(len(memory)/blockSize-1) {
		panic("mlx: a CQ's memory is not of CQSize bytes")
	}
	c.ring, c.mask, c.config.Memory = memory, uint32(len(memory)/blockSize-1), memory
}

// Config returns what the queue was made from, for code that reads the ring itself.
func (c *CQ) Config() CQConfig { return c.config }

func (c *CQ) entry(index uint32) *block { return blockAt(c.ring, index&c.mask*blockSize) }

// written reports whether the adapter has written the CQE of this index.
func (c *CQ) written(index uint32) bool {
	last := swap32(atomic.LoadUint32(word(c.entry(index)[cqeLastWord:])))
	return last&0xf0 != 0xf0 && (last&1 != 0) == (index&(c.mask+1) != 0)
}

// Ready reports whether Poll would find a CQE.
func (c *CQ) Ready() bool { return c.written(c.index) }

// Poll moves completions to out and returns how many. It does not wait.
func (c *CQ) Poll(out []Completion) int {
	for {
		// Counting first lets one fence serve the whole batch.
		index, ready := c.index, 0
		for ready < len(out) && c.written(index+uint32(ready)) {
			ready++
		}
		if ready == 0 {
			return 0
		}
		fenceFromDevice()

		var qp *QP
		n, known := 0, ^uint32(0)
		for end := index + uint32(ready); index != end; index++ {
			cqe := c.entry(index)
			if user := be.Uint32(cqe[cqeUserIndex:]) & mask24; user != known {
				// The directory is read first: see disown.
				qp, known = c.directory.get(user), user
				if c.careful.Load() || qp == nil {
					known = ^uint32(0)
					if !c.admit(index) || qp == nil {
						continue
					}
				}
			}
			if qp.complete(cqe, &out[n]) {
				n++
			}
		}
		c.index = index
		storeRelease(c.record, swap32(index&mask24))
		if n > 0 {
			return n
		}
	}
}

// complete turns a CQE into a completion and frees its WQE. It reports false
// for a CQE that names no request.
func (qp *QP) complete(cqe *block, out *Completion) bool {
	last := be.Uint32(cqe[cqeLastWord:])
	opcode, index := CQEOpcode(last>>4&0xf), last>>16
	*out = Completion{QPN: be.Uint32(cqe[cqeQPN:]) & mask24}

	switch {
	case opcode == CQERequester || opcode == CQERequesterError:
		if len(qp.Send.slots) == 0 {
			return false
		}
		out.ID, out.Op = qp.Send.complete(index)
	case opcode > CQERecvInv && opcode != CQEResponderError:
		return false
	case qp.returns != nil:
		out.ID, out.Op = qp.returns.complete(index), OpRecv
	case len(qp.Recv.ids) == 0:
		return false
	default:
		out.ID, out.Op = qp.Recv.complete(index), OpRecv
	}

	if opcode >= CQERequesterError {
		out.Status, out.Vendor = Syndrome(cqe[cqeSyndrome]).Status(), cqe[cqeVendor]
		return true
	}
	out.Timestamp = be.Uint64(cqe[cqeTimestamp:])
	if opcode == CQERequester {
		switch out.Op {
		case OpRead:
			out.Len = be.Uint32(cqe[cqeLen:])
		case OpCompareSwap, OpFetchAdd:
			out.Len = atomicSize
		}
		return true
	}

	out.Len = be.Uint32(cqe[cqeLen:])
	imm := be.Uint32(cqe[cqeImm:])
	if qp.datagram {
		source := be.Uint32(cqe[cqeSource:])
		out.SourceQPN, out.SL = source&mask24, uint8(source>>24&0xf)
		out.SourceLID, out.PathBits = be.Uint16(cqe[cqeSourceLID:]), cqe[cqePathBits]&0x7f
		if source>>28&3 != 0 {
			out.Flags = HasGRH
		}
	}
	switch opcode {
	case CQERecv:
		out.PKeyIndex = uint16(imm)
	case CQERecvWriteImm:
		out.Op = OpRecvWrite
		fallthrough
	case CQERecvImm:
		out.Imm, out.Flags = imm, out.Flags|HasImm
	default:
		out.Imm, out.Flags = imm, out.Flags|HasInvalidated
	}
	return true
}
