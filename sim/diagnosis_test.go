package sim_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func portOf(f *sim.Fabric, host int) *topo.Port { return f.Host(host).Node().Port(1) }

// waitsInVain requires that nothing completes within that time.
func (p *peer) waitsInVain(d time.Duration) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), d)
	defer cancel()
	var out [1]uverbs.Completion
	if _, err := p.cq.Wait(ctx, out[:]); !errors.Is(err, context.DeadlineExceeded) {
		p.t.Fatalf("the wait ended with %+v and %v", out[0], err)
	}
}

// All of these look alike to the program.
func TestEachWayToExceedTheRetriesIsToldApart(t *testing.T) {
	type setUp struct {
		*sim.Fabric
		t        *testing.T
		a, b     *peer
		toA, toB uverbs.Endpoint
		config   uverbs.ConnectConfig
		after    func()
	}
	inject := func(fault func(*setUp) sim.Fault) func(*setUp) {
		return func(s *setUp) { s.after = func() { simtest.Inject(s.t, s.Fabric, fault(s)) } }
	}
	for _, tc := range []struct {
		cause sim.Cause
		words string
		spoil func(*setUp)
	}{
		{sim.CauseInjected, `"host1" port 1 dropped the peer's response`, inject(func(s *setUp) sim.Fault {
			return sim.Drop(sim.Packets{From: portOf(s.Fabric, 1)})
		})},
		{sim.CauseCorrupted, `"switch0" port 1 dropped its packet`, inject(func(*setUp) sim.Fault { return sim.Corrupt(dataPackets) })},
		{sim.CauseLinkDown, `"host0" port 1 dropped`, inject(func(s *setUp) sim.Fault { return sim.Cut(portOf(s.Fabric, 0)) })},
		{sim.CauseTimeout, "timeout of 67.108864ms and 7 retries; an injected fault", inject(func(*setUp) sim.Fault { return sim.Delay(dataPackets, time.Second) })},
		{sim.CauseNoSubnetManager, "not active, and there is no subnet manager", inject(func(s *setUp) sim.Fault {
			simtest.Inject(s.t, s.Fabric, sim.KillSubnetManager())
			return sim.Cut(portOf(s.Fabric, 0)).For(time.Millisecond)
		})},
		{sim.CauseNoRoute, "for LID 77: the switch has no route", func(s *setUp) { s.toB.LID = 77 }},
		{sim.CauseNoRoute, `since the link of "host1" port 1 is down`, inject(func(s *setUp) sim.Fault { return sim.Cut(portOf(s.Fabric, 1)) })},
		{sim.CauseNoRoute, "since the adapter of host1 failed", inject(func(s *setUp) sim.Fault { return sim.Kill(s.Host(1).Node()) })},
		{sim.CauseNoSuchQP, "there is no QP 0x800100", func(s *setUp) { s.after = func() { check(s.t, s.b.qp.Close()) } }},
		{sim.CauseNoSuchQP, "that is the number of a QP on host0", func(s *setUp) { s.toB.QPN = s.toA.QPN }},
		{sim.CauseNoSuchQP, "the packet is RC and QP 0x800101 is UD", func(s *setUp) {
			s.toB.QPN = got(s.b.pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: s.b.cq})).Number()
		}},
		{sim.CauseNoSuchQP, "the peer's response for LID 2: there is no QP 0x000777", func(s *setUp) { s.toA.QPN = 0x777 }},
		{sim.CauseNoSuchQP, "the peer is connected to that port's QP 0x000101", func(s *setUp) {
			other := got(s.a.pd.CreateQP(uverbs.QPConfig{SendCQ: s.a.cq}))
			check(s.t, other.Connect(s.toB, s.config))
			s.toA.QPN = other.Number()
		}},
		{sim.CauseQPNotReady, "is in INIT", func(s *setUp) { s.after = func() { check(s.t, s.b.qp.Reset()) } }},
		{sim.CauseQPNotReady, "is in the error state", func(s *setUp) { s.after = func() { check(s.t, s.b.qp.Flush()) } }},
		{sim.CauseSequence, "this end sends from PSN", func(s *setUp) { s.toA.PSN = s.toA.PSN.Add(100) }},
		{sim.CauseSequence, "this end sends from PSN", func(s *setUp) { s.toA.PSN = s.toA.PSN.Add(-100) }},
		{sim.CauseStaleKey, "was deregistered", inject(func(s *setUp) sim.Fault { // and the NAK that says so is lost
			check(s.t, s.b.mr.Close())
			return sim.Drop(sim.Packets{From: portOf(s.Fabric, 1)}).Count(1)
		})},
	} {
		t.Run(string(tc.cause), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := simtest.New(t)
				a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, 8), newPeer(t, f.Host(1), uverbs.QPConfig{}, 8)
				s := &setUp{Fabric: f, t: t, a: a, b: b, toA: a.qp.Endpoint(), toB: b.qp.Endpoint(), after: func() {}}
				ours := s.toA.PSN
				tc.spoil(s)
				check(t, errors.Join(a.qp.Connect(s.toB, s.config), b.qp.Connect(s.toA, s.config)))
				s.after()
				check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
				a.next(uverbs.RetryExceeded)
				found := blames(t, f, tc.cause, tc.words)
				if found.Outcome != sim.Failed || found.Status != uverbs.RetryExceeded || found.Op != uverbs.OpWrite || found.Count != 1 {
					t.Errorf("the finding's fields are %#v", found)
				}
				if tc.cause == sim.CauseSequence && (found.Got != uint64(ours) || found.Want != uint64(s.toA.PSN)) {
					t.Errorf("PSNs %d and %d, want %d and %d", found.Got, found.Want, ours, s.toA.PSN)
				}
			})
		})
	}
}

func TestLossIsStuckUntilARetryMakesItGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
		simtest.Inject(t, f, sim.Corrupt(dataPackets).Count(1))
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
		a.waitsInVain(time.Millisecond)
		if found := blames(t, f, sim.CauseCorrupted, "is waiting"); found.Outcome != sim.Stuck || found.Status != uverbs.Success {
			t.Errorf("the finding's fields are %#v", found)
		}
		a.next(uverbs.Success)
		nothingIsWrong(t, f)

		// Nor is it blamed for a later failure.
		simtest.Inject(t, f, sim.Delay(dataPackets, time.Second))
		check(t, a.qp.Write(2, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
		a.next(uverbs.RetryExceeded)
		blames(t, f, sim.CauseTimeout)
	})
}

func TestTheFirstLossIsBlamedAndNotWhatFollowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 1024)
		simtest.Inject(t, f, sim.Drop(sim.Packets{Traffic: sim.DataTraffic, MinSize: 401}))
		simtest.Inject(t, f, sim.Corrupt(sim.Packets{MinSize: 9, MaxSize: 9}))
		for _, size := range []int{400, 401, 8, 9} {
			check(t, a.qp.Write(0, 0, b.mr.Remote(), a.mr.Slice(0, size)))
		}
		for _, status := range []uverbs.Status{uverbs.Success, uverbs.RetryExceeded, uverbs.Flushed, uverbs.Flushed} {
			a.next(status)
		}
		if blames(t, f, sim.CauseInjected, "401 bytes"); len(f.Diagnose().Findings) != 1 {
			t.Errorf("want one finding:\n%v", f.Diagnose())
		}
	})
}

func TestLostAckThatALaterOneCoversHidesNoOtherLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{Retries: new(0)}, 8192)
		simtest.Inject(t, f, sim.Drop(sim.Packets{From: portOf(f, 1)}).Nth(1))
		simtest.Inject(t, f, sim.Corrupt(sim.Packets{MinSize: 9, MaxSize: 9}))
		for _, size := range []int{8, 4096, 9} {
			check(t, a.qp.Write(0, uverbs.More|uverbs.Unsignaled, b.mr.Remote(), a.mr.Slice(0, size)))
		}
		check(t, a.qp.Ring())
		a.next(uverbs.RetryExceeded)
		blames(t, f, sim.CauseCorrupted, "9 bytes")
	})
}

func TestReceiverThatNeverPostsIsNamed(t *testing.T) {
	for _, shared := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, 8), newPeer(t, f.Host(1), uverbs.QPConfig{}, 8)
			words := []string{"send of 8 bytes", "host1", "has no receive posted", "waiting on RNR", "655.36ms"}
			if shared {
				b.qp = got(b.pd.CreateQP(uverbs.QPConfig{SendCQ: b.cq, SRQ: got(b.pd.CreateSRQ(uverbs.SRQConfig{}))}))
				words = append(words, "in its SRQ")
			}
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{RNRDelay: 655 * time.Millisecond})
			hasty, itsPeer := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{RNRDelay: 160 * time.Millisecond}, 8)
			check(t, errors.Join(a.qp.Send(1, 0, a.mr.Slice(0, 8)), hasty.qp.Send(1, 0)))
			a.waitsInVain(5 * time.Second)

			naks := map[ib.QPN]uint64{}
			for _, found := range f.Diagnose().Findings {
				naks[found.QPN] = found.Got
			}
			if naks[a.qp.Number()] != 8 || naks[hasty.qp.Number()] != 31 {
				t.Errorf("RNR NAKs by QP in 5 s: %v, want 8 and 31", naks)
			}
			check(t, itsPeer.qp.Recv(0))
			hasty.next(uverbs.Success)
			blames(t, f, sim.CauseNoReceive, append(words, "is waiting")...)

			check(t, errors.Join(a.dev.Close(), b.dev.Close(), f.Close()))
			if found := blames(t, f, sim.CauseNoReceive, append(words, "was still waiting")...); found.Outcome != sim.Stuck || found.Count != 1 {
				t.Errorf("the finding's fields are %#v", found)
			}
		})
	}
}

// The receiver posts its next receive only once its own send has completed. On a
// quiet fabric that ACK comes before the peer's next message; with jitter it need not.
func TestJitterFindsALockstepRaceThatItsSeedReplays(t *testing.T) {
	lockstep := func(config sim.Config) (d sim.Diagnosis) {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.NewWith(t, config)
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{RNRRetries: new(0)}, 8)
			var ends sync.WaitGroup
			for _, p := range []*peer{a, b} {
				ends.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
					defer cancel()
					for range 20 {
						got(0, errors.Join(p.qp.Recv(0), p.qp.Send(0, 0)))
						for range 2 {
							var out [1]uverbs.Completion
							if _, err := p.cq.Wait(ctx, out[:]); err != nil || out[0].Status != uverbs.Success {
								return
							}
						}
					}
				})
			}
			ends.Wait()
			d = f.Diagnose()
		})
		return d
	}
	if d := lockstep(sim.Config{}); len(d.Findings) > 0 {
		t.Fatalf("with no jitter: %v", d)
	}
	for seed := range uint64(100) {
		config := sim.Config{Seed: seed, Jitter: 2 * time.Microsecond}
		d := lockstep(config)
		if found, lost := d.Find(sim.CauseNoReceive); lost {
			if again := lockstep(config); found.Status != uverbs.RNRRetryExceeded || !slices.Equal(d.Packets, again.Packets) {
				t.Errorf("seed %d gave %v after %q, and then %q", seed, found, d.Packets, again.Packets)
			}
			return
		}
	}
	t.Error("no seed loses the race")
}

func TestVLWithNoWeight(t *testing.T) {
	const noWeight = "0:1,1:2,2:4,3:8,4:0,5:32"
	for name, tc := range map[string]struct {
		option  string
		sl      [2]ib.SL
		outcome sim.Outcome
		words   string
	}{
		"at the adapter":  {"qos_ca_vlarb_low", [2]ib.SL{4, 0}, sim.Stuck, `"host0" port 1 holds its packets`},
		"at a switch":     {"qos_swe_vlarb_low", [2]ib.SL{4, 0}, sim.Failed, `"switch0" port 2`},
		"on the way back": {"qos_ca_vlarb_low", [2]ib.SL{0, 4}, sim.Failed, `"host1" port 1 holds the peer's responses`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := simtest.NewWith(t, withQoS(t, nil, tc.option+" "+noWeight))
				a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, 8), newPeer(t, f.Host(1), uverbs.QPConfig{}, 8)
				check(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{SL: tc.sl[0]}))
				check(t, b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{SL: tc.sl[1]}))
				check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
				time.Sleep(time.Minute)
				found := blames(t, f, sim.CauseNoWeight, tc.words, "SL 4 maps to VL4, which has no weight in its arbitration tables")
				if found.Outcome != tc.outcome || found.Got != 4 {
					t.Errorf("the finding's fields are %#v", found)
				}
			})
		})
	}

	t.Run("through rdma_cm", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.NewWith(t, withQoS(t, nil, "qos_ca_vlarb_low "+noWeight))
			listener := got(cm.Listen(t.Context(), f.Host(1), ":20004", cm.Config{}))
			defer listener.Close()
			accepted := make(chan *cm.Conn)
			go func() { accepted <- got(listener.Accept(t.Context())) }()
			client := got(cm.Dial(t.Context(), f.Host(0), "host1:20004", cm.Config{SL: new(ib.SL(4))}))
			defer client.Close()
			defer (<-accepted).Close()
			check(t, client.QP().SendInline(1, 0, []byte("on SL 4")))
			time.Sleep(time.Minute)
			blames(t, f, sim.CauseNoWeight, "is waiting", "arbitration tables")
		})
	})
}

func withQoS(t *testing.T, g *topo.Graph, options ...string) sim.Config {
	lines := append([]string{"qos TRUE", "qos_vlarb_high 0:0", "qos_vlarb_low 0:1,4:1", "qos_sl2vl 0,1,2,3,4,5,6,7,0,1,2,3,4,5,6,7"}, options...)
	settings, _, err := smconf.Read(strings.NewReader(strings.Join(lines, "\n")), "opensm.conf")
	check(t, err)
	return sim.Config{Topology: g, SubnetManager: sim.SubnetManager{Settings: settings}}
}

// Packets that wait at a switch keep their credits, and so stop the link before it.
func TestVLWithNoCreditNamesThePortBehindIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, withQoS(t, nil, "qos_swe_vlarb_low 0:1,4:0"))
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{SL: 4}, 1<<20)
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 1<<20)))
		a.waitsInVain(time.Millisecond)
		if found := blames(t, f, sim.CauseNoCredit, `VL4 has no weight in the arbitration tables of "switch0" port 2`); found.Port != portOf(f, 0) {
			t.Errorf("the packets wait at %v", found.Port)
		}
	})
}

func TestCongestionIsNoFinding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{Topology: got(topo.Star(5))})
		for i := 1; i < 5; i++ {
			a, b := newPeer(t, f.Host(i), uverbs.QPConfig{}, 1<<20), newPeer(t, f.Host(0), uverbs.QPConfig{}, 1<<20)
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
			check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 1<<20)))
		}
		for range 40 {
			time.Sleep(7 * time.Microsecond)
			nothingIsWrong(t, f)
		}
		port := managementPort(t, f.Host(1))
		counters := mad.PortCounters{PortSelect: 1}
		if check(t, port.Get(t.Context(), umad.Target{LID: got(port.Status()).LID}, &counters, 0)); counters.PortXmitWait == 0 {
			t.Error("nobody had to wait")
		}
	})
}

func TestWorkOnAFailedDevice(t *testing.T) {
	for _, fault := range []func(*sim.Host) sim.Fault{sim.FatalEvent, sim.RemoveDevice} {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 1<<20)
			check(t, a.qp.Read(1, 0, b.mr.Remote(), a.mr.Slice(0, 1<<20)))
			simtest.Inject(t, f, fault(f.Host(0)).After(10*time.Microsecond))
			time.Sleep(time.Millisecond)
			blames(t, f, sim.CauseDeviceFailed, "RDMA read")
		})
	}
}

func TestOverlongDatagramAndUnwritableUCTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		ud := newPeer(t, f.Host(0), uverbs.QPConfig{Type: uverbs.UD}, 5000)
		check(t, ud.qp.SendTo(1, 0, got(ud.qp.Destination(ud.qp.Endpoint(), uverbs.ConnectConfig{})), ud.mr.Slice(0, 5000)))
		ud.next(uverbs.LocalLengthError)
		blames(t, f, sim.CauseTooLong, "5000", "4096")

		a, b := connectedPeers(t, f, uverbs.UC, uverbs.ConnectConfig{MTU: ib.MTU256}, 1024)
		check(t, a.qp.Write(1, 0, withoutLen(b.mr.Remote()).At(1), a.mr.Slice(0, 1024)))
		a.next(uverbs.Success)
		time.Sleep(time.Millisecond)
		if found := blames(t, f, sim.CauseOutOfRange, "RDMA write on UC"); found.Outcome != sim.Lost || found.Key != b.mr.Remote().Key || len(f.Diagnose().Findings) != 2 {
			t.Errorf("the finding's fields are %#v, among:\n%v", found, f.Diagnose())
		}
	})
}

func TestWindowsAreDiagnosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 64)
		window := got(b.pd.AllocMW())
		bind := &uverbs.Work{Op: uverbs.OpBind, Window: window, Access: uverbs.RemoteWrite, Buffers: []uverbs.Buffer{b.mr.Slice(8, 16)}}
		check(t, b.qp.Post(bind))
		b.next(uverbs.Success)
		granted := window.Remote()

		stranger, itsPeer := got(a.pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq})), got(b.pd.CreateQP(uverbs.QPConfig{SendCQ: b.cq}))
		connect(t, stranger, itsPeer, uverbs.ConnectConfig{})
		check(t, stranger.Write(0, 0, granted, a.mr.Slice(0, 8)))
		a.next(uverbs.RemoteAccessError)
		blames(t, f, sim.CauseForeignKey, "bound to another queue pair")

		check(t, b.qp.Post(bind))
		b.next(uverbs.BindError)
		blames(t, f, sim.CauseBadWindow, "host1", "cannot be bound or invalidated", "bound already")
	})
}

func TestLostMADs(t *testing.T) {
	management := sim.Packets{Traffic: sim.ManagementTraffic}
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		client := &sa.Client{Port: managementPort(t, f.Host(0))}
		query := func() error {
			_, err := sa.Table(t.Context(), client, mad.NodeRecord{})
			return err
		}
		for n := 1; n <= 2; n++ { // the request, and then the answer
			lost := simtest.Inject(t, f, sim.Drop(management).Nth(n))
			if check(t, query()); lost.Hits() != 1 {
				t.Error("nothing was lost")
			}
			time.Sleep(time.Minute)
			nothingIsWrong(t, f)
		}

		answers := simtest.Inject(t, f, sim.Drop(sim.Packets{To: portOf(f, 0)}))
		if query() == nil {
			t.Fatal("an answer came")
		}
		if found := blames(t, f, sim.CauseInjected, "host0: a MAD", "NodeRecord", `"switch0" port 1`); found.Outcome != sim.Lost {
			t.Errorf("the finding's fields are %#v", found)
		}
		answers.Stop()
		simtest.Inject(t, f, sim.KillSubnetManager())
		if query() == nil {
			t.Fatal("an answer came")
		}
		blames(t, f, sim.CauseNoSubnetManager, "NodeRecord")
	})
}

func TestDialThatIsNeverAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		simtest.Inject(t, f, sim.Corrupt(sim.Packets{To: portOf(f, 1)}))
		if _, err := cm.Dial(t.Context(), f.Host(0), "host1:7", cm.Config{}); err == nil {
			t.Fatal("the dial succeeded")
		}
		blames(t, f, sim.CauseCorrupted, "ConnectRequest", `"host1" port 1`)
	})
}

func TestDiagnosisStaysSmall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := newPeer(t, f.Host(0), uverbs.QPConfig{Type: uverbs.UD}, 8), newPeer(t, f.Host(1), uverbs.QPConfig{Type: uverbs.UD}, 8)
		to := got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{}))
		deaf := uverbs.Endpoint{LID: b.qp.Endpoint().LID, QPN: b.qp.Number()} // a UD QP answers no RC packet
		const round, datagrams = 1100, 2                                      // more QPs than the adapter keeps closed numbers for
		fail := func() (heap uint64) {
			for range round {
				qp := got(a.pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq, Sends: 1, Recvs: 1}))
				check(t, qp.Connect(deaf, uverbs.ConnectConfig{Retries: new(0), Timeout: time.Microsecond * 8}))
				check(t, qp.Send(0, 0))
				a.next(uverbs.RetryExceeded)
				check(t, qp.Close())
				for range datagrams {
					check(t, a.qp.SendTo(0, 0, to))
					a.next(uverbs.Success)
				}
			}
			time.Sleep(time.Millisecond)
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return stats.HeapAlloc
		}
		if before, after := fail(), fail(); after > before+100*round {
			t.Errorf("%d more failures took %d more bytes", round, after-before)
		}
		d := f.Diagnose()
		if lost, _ := d.Find(sim.CauseNoReceive); lost.Count != 2*round*datagrams || !strings.HasSuffix(lost.String(), "(4400 times)") {
			t.Errorf("the datagrams: %v", lost)
		}
		counted := d.Omitted
		for _, found := range d.Findings {
			counted += found.Count
		}
		if len(d.Findings) != 128 || counted != 2*round*(1+datagrams) || d.Findings[0].QPN != a.qp.Number()+1 ||
			!strings.HasSuffix(d.String(), fmt.Sprintf("and %d more", d.Omitted)) {
			t.Errorf("%d findings account for %d failures; the first is %v", len(d.Findings), counted, d.Findings[0])
		}
	})
}

func TestLastPacketsShowWhereOneDied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{Retries: new(0)}, 100)
		if packets := f.Diagnose().Packets; len(packets) != 0 {
			t.Errorf("before any traffic: %q", packets)
		}
		stream(a, b, 20)
		simtest.Inject(t, f, sim.Corrupt(dataPackets))
		check(t, a.qp.Send(1, 0, a.mr.Slice(0, 77)))
		a.next(uverbs.RetryExceeded)
		packets := f.Diagnose().Packets
		if len(packets) != 16 || !slices.Equal(packets, f.Diagnose().Packets) {
			t.Fatalf("the packets are %q", packets)
		}
		namesAll(t, packets[13], `"host1" port 1 sent`, "ACK")
		namesAll(t, packets[14], `"host0" port 1 sent`, "77 bytes")
		namesAll(t, packets[15], `"switch0" port 1 dropped`, "77 bytes", "its CRC is wrong")
	})
}
