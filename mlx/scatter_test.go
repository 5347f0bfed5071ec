package mlx

import (
	"bytes"
	"testing"
)

// The adapter may have checked none of these buffers, so the poller must.
func TestScatterWritesOnlyWhereItMay(t *testing.T) {
	const good, bad = 1, 2
	message := bytes.Repeat([]byte{7}, MaxScatter)
	for name, c := range map[string]struct {
		buffers []Buffer
		length  uint32
		want    Status
		written int
	}{
		"a full CQE":                 {[]Buffer{{0, 5, good}, {5, 40, good}}, 32, Success, 32},
		"a bad key past the message": {[]Buffer{{0, 8, good}, {8, 8, bad}}, 8, Success, 8},
		"a bad key":                  {[]Buffer{{0, 8, bad}}, 8, LocalProtectionError, 0},
		"too little room":            {[]Buffer{{0, 4, good}}, 8, LocalLengthError, 4},
		"more than a CQE holds":      {[]Buffer{{0, 64, good}}, 64, LocalProtectionError, 0},
	} {
		r, memory := newRig(t, 7), make([]byte, 64)
		config := r.qpConfig(RC, Capacity{Recvs: 1, RecvBuffers: 2})
		config.Locate = func(b Buffer) []byte {
			if b.Key != good {
				return nil
			}
			return memory[b.Addr:][:b.Len]
		}
		qp := NewQP(config)
		r.cycle(qp, "rq", 1) // so that the poll starts on its short path
		r.must(qp.Recv.Recv(9, c.buffers...))
		cqe := r.cq.entry(r.produced)
		r.write(qp, CQERecv, 1)
		copy(cqe[:], message)
		be.PutUint32(cqe[cqeLen:], c.length)
		cqe[cqeOwner] |= cqeHoldsData

		got := r.poll(1)
		wantIDs(t, got, 9)
		if written := bytes.Count(memory, message[:1]); got[0].Status != c.want || written != c.written {
			t.Errorf("%s: %v with %d bytes written, want %v with %d", name, got[0].Status, written, c.want, c.written)
		}
	}
}
