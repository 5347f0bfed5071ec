package mlx

import (
	"bytes"
	"testing"
)

const (
	ringFill = 0xa5
	uarFill  = 0xc3
)

var testLimits = Limits{SendWQE: 1024, RecvWQE: 512, SendBlocks: 32768, Recvs: 32768, SRQRecvs: 32768}

// rig is a CQ and the adapter's side of it.
type rig struct {
	tb        testing.TB
	directory *Directory
	page      []byte
	cq        *CQ
	produced  uint32
}

func newRig(tb testing.TB, depth int) *rig {
	r := &rig{tb: tb, directory: new(Directory), page: make([]byte, 4096)}
	r.cq = r.newCQ(depth)
	return r
}

func newCQMemory(depth int) []byte {
	memory := make([]byte, CQSize(depth))
	FormatCQ(memory)
	return memory
}

func (r *rig) newCQ(depth int) *CQ {
	return NewCQ(CQConfig{Memory: newCQMemory(depth), Record: newRecord(), Register: Register{Page: r.page}, Number: 0x0b0c0d, Directory: r.directory})
}

func newRecord() *[RecordSize]byte { return (*[RecordSize]byte)(make([]byte, 64)) }

func (r *rig) qpConfig(t Transport, asked Capacity) QPConfig {
	layout, err := testLimits.QP(t, asked)
	if err != nil {
		r.tb.Fatal(err)
	}
	return QPConfig{
		Layout: layout, Memory: make([]byte, layout.Size()), Record: newRecord(), Number: 0x12a4c7, UserIndex: r.directory.Reserve(),
		Register: Register{Page: r.page, Offset: 0x800, BlueFlame: 256}, SendCQ: r.cq, RecvCQ: r.cq,
	}
}

func (r *rig) newSRQ(recvs, buffers int) *SRQ {
	layout, err := testLimits.SRQ(recvs, buffers)
	if err != nil {
		r.tb.Fatal(err)
	}
	memory := make([]byte, layout.Size())
	layout.Format(memory)
	return NewSRQ(SRQConfig{Layout: layout, Memory: memory, Record: newRecord()})
}

// write writes the next CQE, the word with its owner bit last.
func (r *rig) write(qp *QP, opcode CQEOpcode, index uint32) {
	ring := newCQRing(r.cq.config.Memory)
	cqe := ring.entry(r.produced)
	clear(cqe[:cqeLastWord])
	if qp != nil {
		be.PutUint32(cqe[cqeUserIndex:], qp.config.UserIndex)
		be.PutUint32(cqe[56:], qp.config.Number)
	}
	last := index<<16 | uint32(opcode)<<4
	if r.produced&(ring.mask+1) != 0 {
		last |= 1
	}
	storeRelease(word(cqe[cqeLastWord:]), swap32(last))
	r.produced++
}

func (r *rig) poll(most int) []Completion {
	out := make([]Completion, most)
	return out[:r.cq.Poll(out)]
}

func (r *rig) must(err error) {
	r.tb.Helper()
	if err != nil {
		r.tb.Fatal(err)
	}
}

// cycle posts and completes n one-block requests.
func (r *rig) cycle(qp *QP, queue string, n int) {
	var out [1]Completion
	var to Datagram
	if qp.datagram {
		to.AV = new(AV)
	}
	for range n {
		switch queue {
		case "sq":
			r.must(qp.Send.Post(&Work{Op: OpSend, To: to}))
			r.write(qp, CQERequester, qp.Send.index-1)
		case "rq":
			r.must(qp.Recv.Recv(0, Buffer{Len: 64}))
			r.write(qp, CQERecv, qp.Recv.head-1)
		default:
			s := qp.config.SRQ
			entry := s.nextEntry()
			r.must(s.Recv(0, Buffer{Len: 64}))
			r.write(qp, CQERecv, entry)
		}
		if r.cq.Poll(out[:]) != 1 {
			r.tb.Fatal("a completion is missing")
		}
	}
}

func fill(b []byte, with byte) { copy(b, bytes.Repeat([]byte{with}, len(b))) }

// unwrap returns n bytes of a ring from start, and whether all the rest is still fill.
func unwrap(ring []byte, start, n int) (written []byte, restClean bool) {
	start %= len(ring)
	turned := append(bytes.Clone(ring[start:]), ring[:start]...)
	return turned[:n], bytes.Count(turned[n:], []byte{ringFill}) == len(ring)-n
}
