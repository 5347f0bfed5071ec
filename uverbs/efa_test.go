package uverbs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

func TestEFARingsBeforeTheAdaptersLimit(t *testing.T) {
	for maxBatch, want := range map[int][]uint32{0: {7, 8}, 3: {3, 6, 8}} {
		var rung []uint32
		e := &nullEFA{maxBatch: maxBatch, rung: func(_ efaPage, value uint32) { rung = append(rung, value) }}
		r := e.rig(t, uverbs.CQConfig{}, uverbs.QPConfig{Sends: 8})
		for range 8 {
			check(t, r.qp.SendTo(0, uverbs.More, r.to, r.mr.Slice(0, 8)))
		}
		if err := r.qp.SendTo(0, uverbs.More, r.to, r.mr.Slice(0, 8)); !errors.Is(err, uverbs.ErrQueueFull) || !slices.Equal(rung, want) {
			t.Errorf("with a limit of %d the doorbells are %v, want %v; the ninth post gave %v", maxBatch, rung, want, err)
		}
	}
}

func (r *nullRig) polled() (ids []uint64) {
	for _, c := range r.out[:try(r.cq.Poll(r.out[:]))(r.tb)] {
		ids = append(ids, c.ID)
	}
	return ids
}

// The null device gives every QP one number, and each queue numbers its requests from zero.
func TestEFACompletionsOutliveNoQP(t *testing.T) {
	for name, renew := range map[string]func(*nullRig){
		"reset": func(r *nullRig) { check(t, r.qp.Reset()) },
		"closed": func(r *nullRig) {
			check(t, r.qp.Close())
			r.qp = try(r.qp.PD().CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: r.cq}))(t)
		},
	} {
		r := (&nullEFA{subCQs: 2}).rig(t, uverbs.CQConfig{}, uverbs.QPConfig{})
		post := func(id uint64) {
			check(t, errors.Join(r.qp.SendTo(id, 0, r.to), r.qp.Recv(id+1)))
		}
		finish := func(index int) {
			r.efa.complete(index, efaio.CQE{})
			r.efa.complete(index, efaio.CQE{Recv: true})
		}
		post(10)
		finish(0)
		r.polled() // from here on the poller takes no lock, and knows both queues
		post(20)
		finish(1)
		renew(r)
		post(30)
		post(40)
		if ids := r.polled(); ids != nil {
			t.Errorf("%s: the old QP's completions came as %v", name, ids)
		}
		finish(1)
		if ids := r.polled(); !slices.Equal(slices.Sorted(slices.Values(ids)), []uint64{40, 41}) {
			t.Errorf("%s: the new QP's completions are %v", name, ids)
		}
	}
}

// The null device flushes nothing, as a real EFA might.
func TestEFADrainsWithoutTheAdaptersHelp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := (&nullEFA{subCQs: 2}).rig(t, uverbs.CQConfig{}, uverbs.QPConfig{Recvs: 4, RecvBuffers: 3})
		for id := range uint64(3) {
			check(t, errors.Join(r.qp.SendTo(id, uverbs.More, r.to), r.qp.Recv(10+id)))
		}
		check(t, r.qp.Ring())
		r.efa.complete(1, efaio.CQE{})
		r.efa.complete(0, efaio.CQE{Recv: true})
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var ends []string
		check(t, r.qp.Drain(ctx, func(c uverbs.Completion) { ends = append(ends, fmt.Sprint(c.ID, c.Op, c.Status == uverbs.Flushed)) }))
		slices.Sort(ends)
		if want := []string{"0 send true", "1 send false", "10 receive false", "11 receive true", "12 receive true", "2 send true"}; !slices.Equal(ends, want) {
			t.Errorf("the requests ended as %q, want %q", ends, want)
		}
		if err := r.qp.Recv(0); err == nil || !strings.Contains(err.Error(), "Reset it") {
			t.Errorf("a post after Drain gave %v", err)
		}
		check(t, errors.Join(r.qp.Reset(), r.qp.SendTo(7, 0, r.to)))
		r.efa.complete(0, efaio.CQE{})
		if ids := r.polled(); !slices.Equal(ids, []uint64{7}) {
			t.Errorf("after Reset the completions are %v", ids)
		}
	})
}

func TestEFATakesNoEntryOfNoQueue(t *testing.T) {
	r := new(nullEFA).rig(t, uverbs.CQConfig{}, uverbs.QPConfig{})
	check(t, r.qp.Recv(7))
	r.efa.putCQE(0, []byte{4: nullQPN & 0xff, 5: nullQPN >> 8}, []byte{0, 0})
	if ids := r.polled(); ids != nil {
		t.Errorf("it completed %v", ids)
	}
}

func TestEFASubCQsTakeTurns(t *testing.T) {
	r := newEFARig(t)
	postSRDSends(r, 1)
	completeWindow(r, false)
	check(t, r.qp.Recv(window))
	r.efa.complete(0, efaio.CQE{Recv: true})
	if ids := slices.Concat(r.polled(), r.polled(), r.polled()); !slices.Contains(ids, window) {
		t.Errorf("a receive still waits behind %d sends", len(ids))
	}
}

func TestEFADefaultCQRefusesWhatItCannotHold(t *testing.T) {
	r := new(nullEFA).rig(t, uverbs.CQConfig{}, uverbs.QPConfig{Recvs: 16384})
	_, err := r.qp.PD().CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: r.cq, Recvs: 16384})
	if most, ok := errors.AsType[*uverbs.LimitError](err); !ok || most.Limit != 32768 || !strings.Contains(err.Error(), "use several") {
		t.Errorf("got %v", err)
	}
}

func TestEFAWithoutEventsCanBeWaitedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := (&nullEFA{lacks: efaabi.QueryDeviceCapsCQNotifications}).rig(t, uverbs.CQConfig{}, uverbs.QPConfig{})
		check(t, r.qp.SendTo(7, 0, r.to))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := r.cq.Wait(ctx, r.out[:]); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a wait for nothing gave %v", err)
		}
		if err := r.cq.Arm(false); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("Arm gave %v", err)
		}
		r.efa.complete(0, efaio.CQE{})
		if n := try(r.cq.Wait(t.Context(), r.out[:]))(t); n != 1 || r.out[0].ID != 7 {
			t.Errorf("got %+v", r.out[:n])
		}
	})
}

func TestEFAOffersWhatItsGenerationHas(t *testing.T) {
	const lacks = efaabi.QueryDeviceCapsRDMARead | efaabi.QueryDeviceCapsRDMAWrite | efaabi.QueryDeviceCapsRNRRetry
	r := (&nullEFA{lacks: lacks}).rig(t, uverbs.CQConfig{}, uverbs.QPConfig{})
	if s := r.qp.Service(); len(s.Ops) != 2 || s.MaxRDMA != 0 || s.MaxSend != 8928 || s.Limits != (uverbs.Capacity{Sends: 4096, Recvs: 32768, SendBuffers: 2, RecvBuffers: 3, Inline: 32}) {
		t.Errorf("the service is %+v", s)
	}
	_, retries := r.qp.PD().CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: r.cq, RNRRetries: new(3)})
	for _, err := range []error{retries, r.qp.ReadFrom(0, 0, r.to, uverbs.Remote{}, uverbs.Buffer{}), r.qp.WriteTo(0, 0, r.to, uverbs.Remote{}, uverbs.Buffer{})} {
		if !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v", err)
		}
	}
	try(r.qp.Destination(uverbs.Endpoint{GID: efaGID(3)}, uverbs.ConnectConfig{}))(t) // QP 0 is like any other
}

func TestEFARemembersStrangersUntilTheirReceivesArePostedAgain(t *testing.T) {
	r := new(nullEFA).rig(t, uverbs.CQConfig{}, uverbs.QPConfig{Recvs: 4})
	var all []uverbs.Completion
	for i := range 5 {
		check(t, r.qp.Recv(0))
		r.efa.complete(i, efaio.CQE{Recv: true, AH: efaio.UnknownAH, Source: efaGID(100 + i)})
		r.polled()
		all = append(all, r.out[0])
	}
	for i, c := range all {
		if from, err := r.qp.ReplyAddress(c, nil); (err != nil) != (i == 0) || err == nil && from.GID != efaGID(100+i) {
			t.Errorf("message %d came from %v (%v)", i, from.GID, err)
		}
	}
}
