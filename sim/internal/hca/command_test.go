package hca

import (
	"errors"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type postedEvent struct {
	EventType
	number uint32
}

type eventLog []postedEvent

func (l *eventLog) Post(event EventType, number uint32) { *l = append(*l, postedEvent{event, number}) }

// The test is the driver here, as a guest's kernel would be.
func TestTheCardNeedsNoKernel(t *testing.T) {
	c := clock.New(1)
	c.Lock()
	defer c.Unlock()
	defer c.Close()
	node := fabric.New(c).AddNode(fabric.NodeConfig{Type: ib.CA, GUID: 0x10, Ports: 1})
	a := New(node, 0, Profile{MaxCQs: 1, MaxQPs: 1})
	expect := func(what string, got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
	}

	var events eventLog
	cqes, wqes, record := make(memory.Bytes, 2*cqeSize), make(memory.Bytes, BlockSize), make(memory.Bytes, 8)
	cqRecord := make(memory.Bytes, 8)
	uar, err := a.AllocUAR()
	expect("UAR", err, nil)
	cqConfig := CQConfig{Ring: CQRing{cqes, 2, cqeSize}, Record: cqRecord, UAR: uar.Index, Events: &events}
	cq, err := a.CreateCQ(cqConfig)
	expect("CQ", err, nil)
	_, err = a.CreateCQ(cqConfig)
	expect("a second CQ", err, LimitExceeded)
	qp, err := a.CreateQP(QPConfig{
		Service: transport.RC, SendCQ: cq, RecvCQ: cq, Recv: RecvRing{Memory: wqes}, SendBlocks: 1, Record: record, UAR: uar.Index, Events: &events,
	})
	expect("QP", err, nil)

	attrs := transport.Attributes{Port: 1, MTU: ib.MTU1024}
	expect("INIT2RTR in Reset", qp.Modify(transport.Init, transport.RTR, attrs), BadQPState)
	expect("a missing port", qp.Modify(transport.Reset, transport.Init, transport.Attributes{Port: 2}), BadParameter)
	for _, to := range []transport.State{transport.Init, transport.RTR, transport.RTS} {
		expect("the next state", qp.Modify(qp.State(), to, attrs), nil)
	}

	page := uar.Map(make([]byte, uarSize))
	var arm [doorbellSize]byte
	be.PutUint32(arm[armCQN:], cq.Number)
	be.PutUint32(cqRecord[armWord:], 0)
	page.Rung(armRegister, doorbellSize, arm)

	be.PutUint32(wqes[ctrlQPN:], uint32(qp.Number)<<8|1) // a NOP of one segment
	wqes[ctrlFlags] = flagCompletion
	be.PutUint32(record[sendWord:], 1)
	page.Rung(firstRegister, doorbellSize, [doorbellSize]byte(wqes))
	c.Settle(func() bool { return false })
	if got := be.Uint32(cqes[cqeOpcodeAndQPN:]); got != uint32(qp.Number) || cqes[cqeKind] != cqeRequester {
		t.Errorf("the CQE is %x", cqes[:cqeSize])
	}
	if want := (eventLog{{EventCompletion, cq.Number}}); !slices.Equal(events, want) {
		t.Errorf("got events %v, want %v", events, want)
	}
}
