package traffic_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func must[V any](v V, err error) func(testing.TB) V {
	return func(t testing.TB) V {
		t.Helper()
		check(t, err)
		return v
	}
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

const size = 64 << 10

type side struct {
	*traffic.End
	slots traffic.Slots
}

func open(t testing.TB, h host.Host, config traffic.Config) side {
	e := must(traffic.Open(h, config))(t)
	t.Cleanup(func() { check(t, e.Close()) })
	return side{e, traffic.Slots{MR: must(e.PD.Register(make([]byte, size), uverbs.RemoteWrite|uverbs.RemoteRead|uverbs.RemoteAtomic))(t)}}
}

func hosts(t testing.TB) (a, b *sim.Host) {
	all := simtest.New(t).Hosts()
	return all[0], all[1]
}

// onPair runs a test in virtual time, once polling and once sleeping.
func onPair(t *testing.T, test func(t *testing.T, a, b side)) {
	for _, sleep := range []bool{false, true} {
		t.Run(fmt.Sprint("sleep=", sleep), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := hosts(t)
				test(t, open(t, a, traffic.Config{Sleep: sleep}), open(t, b, traffic.Config{Sleep: sleep}))
			})
		})
	}
}

func join(t testing.TB, a, b side, ta, tb uverbs.QPType) (from, to *traffic.Flow) {
	from, to = must(a.NewFlow(uverbs.QPConfig{Type: ta, Sends: 16}))(t), must(b.NewFlow(uverbs.QPConfig{Type: tb, Sends: 16}))(t)
	check(t, from.Connect(to.Offer(b.slots.MR.Remote()), uverbs.ConnectConfig{}))
	check(t, to.Connect(from.Offer(a.slots.MR.Remote()), uverbs.ConnectConfig{}))
	return from, to
}

func TestFlowsShareTheLinkAndOneFailsAlone(t *testing.T) {
	onPair(t, func(t *testing.T, a, b side) {
		var flows []*traffic.Flow
		for range 3 {
			f, _ := join(t, a, b, 0, 0)
			f.Load = traffic.Load{Op: uverbs.OpWrite, Size: size, Count: traffic.Endless, From: a.slots, Signal: 3}
			flows = append(flows, f)
		}
		flows[2].Peer.Memory.Key++
		plan := traffic.Plan{WarmUp: 100 * time.Microsecond, Window: 400 * time.Microsecond, CoolDown: 50 * time.Microsecond}
		check(t, a.Run(t.Context(), plan, flows...))
		check(t, errors.Join(flows[0].Err, flows[1].Err))
		if !errors.Is(flows[2].Err, uverbs.RemoteAccessError) || !strings.HasPrefix(flows[2].Err.Error(), "RDMA write 1 on QP") {
			t.Errorf("the flow with a wrong key ended with %v", flows[2].Err)
		}
		for _, f := range flows[:2] {
			if share := f.Sent.Gbps(size) / a.Port.Gbps(); math.Abs(share-0.497) > 0.01 {
				t.Errorf("one of two flows has %.3f of the link", share)
			}
		}
	})
}

func TestEveryTransportDeliversItsCount(t *testing.T) {
	onPair(t, func(t *testing.T, a, b side) {
		for _, types := range [][2]uverbs.QPType{{uverbs.RC, uverbs.RC}, {uverbs.UC, uverbs.UC}, {uverbs.UD, uverbs.UD}, {uverbs.XRCSend, uverbs.XRCRecv}} {
			from, to := join(t, a, b, types[0], types[1])
			check(t, to.Listen(b.slots, 32, 100))
			for _, inline := range []bool{false, true} {
				from.Load = traffic.Load{Op: uverbs.OpSend, Size: 32, Count: 37, From: a.slots, Signal: 5, Batch: 4, Inline: inline}
				to.Load = traffic.Load{Size: 32, Expect: 37}
				check(t, errors.Join(a.Run(t.Context(), traffic.Plan{}, from), b.Run(t.Context(), traffic.Plan{}, to), from.Err, to.Err))
				if from.Sent.Completed != 37 || from.Sent.Messages != 37 || to.Received.Completed != 37 {
					t.Errorf("%v: sent %+v, received %+v", types[0], from.Sent, to.Received)
				}
			}
			check(t, errors.Join(from.Close(), to.Close()))
		}
	})
}

func TestASilentPeerStallsAFlow(t *testing.T) {
	onPair(t, func(t *testing.T, a, b side) {
		f, _ := join(t, a, b, 0, 0)
		check(t, f.Listen(a.slots, 8, 1))
		f.Load.Expect = 1
		start := time.Now()
		check(t, a.Run(t.Context(), traffic.Plan{Patience: 50 * time.Millisecond}, f))
		if took := time.Since(start); !errors.Is(f.Err, traffic.ErrStalled) || took < 50*time.Millisecond || took > 100*time.Millisecond {
			t.Errorf("after %v: %v", took, f.Err)
		}
	})
}
