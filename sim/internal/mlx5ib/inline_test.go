package mlx5ib

import (
	"bytes"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// These are the WQEs that UCX builds by itself, and libmlx5 never does.

func inlined(text string) []byte {
	segment := append(be.AppendUint32(nil, 1<<31|uint32(len(text))), text...)
	return append(segment, make([]byte, -len(segment)&15)...)
}

func TestInlineDataBeforePointers(t *testing.T) {
	const landing, long = 2048, 1500 // more than a packet
	for _, header := range []string{"", "ten bytes.", "twelve bytes", "a header that takes three segments"} {
		l := plainLoop(t)
		l.recv(landing, 2048)
		l.post(opSend, 0, inlined(header), l.data(1, 7), l.data(0, long))
		_, cqe := l.poll()
		want := slices.Concat([]byte(header), l.at(l.start+1, 7), l.at(l.start, long))
		if cqe == nil || int(be.Uint32(cqe[44:])) != len(want) || !bytes.Equal(l.at(l.start+landing, len(want)), want) {
			t.Errorf("after %q: CQE %x, incidents %+v", header, cqe, l.incidents)
		}
	}

	l := plainLoop(t)
	l.post(opWrite, signaled, remote(l.start+landing, l.key), inlined("one"), inlined("two"), l.data('a', 3))
	l.completes("a write", 0)
	if got := string(l.at(l.start+landing, 9)); got != "onetwoabc" {
		t.Errorf("the write left %q", got)
	}
	l.post(opWrite, signaled, remote(l.start+landing, l.key), l.data(0, 3), inlined("late"))
	l.completes("inline data after a pointer", 0x02)
}

func TestCompactAddressVector(t *testing.T) {
	const landing, routeHeader, ownQKey = 2048, 40, 1 << 31
	l := newLoop(newRig(t), abi.QPTUD, both(), both())
	av := make([]byte, 16)
	be.PutUint32(av, ownQKey)
	be.PutUint32(av[8:], l.number())
	be.PutUint16(av[14:], uint16(l.adapter.Ports[0].LID))
	l.recv(landing, 100)
	l.post(opSend, 0, av, inlined("head"), l.data('a', 3))
	l.completes("the receive", 0)
	if got := string(l.at(l.start+landing+routeHeader, 7)); got != "headabc" {
		t.Errorf("received %q", got)
	}
}

func TestChecksSeeAPointerAfterInlineData(t *testing.T) {
	l := plainLoop(t)
	l.adapter.Monitor.Set(misuse.Buffers)
	l.recv(2048, 100)
	wqe := l.wqe(opSend, signaled, 0, inlined("a header of two segments"), l.data(0, 8))
	l.write(wqe)
	copy(l.page.Pages[0x800:], wqe[:8])
	l.page.Doorbells.Poll()
	l.at(l.start, 1)[0]++
	l.settle()
	if len(l.incidents) != 1 || l.incidents[0].Cause != incident.BufferChanged {
		t.Errorf("changing the payload was reported as %+v", l.incidents)
	}
}
