package sim_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

func TestEFACarriesEachOperation(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		const size, send = 300_001, 8928
		p := newEFAPair(t, "efa:2", 0, srd, 3*size)
		a, b := p.a, p.b
		check(t, b.qp.Recv(1, b.mr.Slice(0, send)))
		check(t, a.qp.SendTo(2, 0, p.toB, a.mr.Slice(0, send)))
		if a.ends(efaio.StatusOK); b.ends(efaio.StatusOK).Len != send || !bytes.Equal(a.buf[:send], b.buf[:send]) {
			t.Error("the send did not arrive whole")
		}
		check(t, b.qp.Recv(3))
		check(t, a.qp.Post(&uverbs.Work{Op: uverbs.OpWriteImm, To: p.toB, Imm: 7, Remote: b.mr.Remote().At(size), Buffers: []uverbs.Buffer{a.mr.Slice(0, size)}}))
		if c := b.ends(efaio.StatusOK); c.Len != size || c.Imm != 7 || c.SourceQPN != a.qp.Number() || !bytes.Equal(a.buf[:size], b.buf[size:2*size]) {
			t.Errorf("the write was not whole at its completion, %+v", c)
		}
		a.ends(efaio.StatusOK)
		check(t, a.qp.ReadFrom(4, 0, p.toB, b.mr.Remote().At(2*size), a.mr.Slice(size, 2*size)))
		if a.ends(efaio.StatusOK); !bytes.Equal(a.buf[size:2*size], b.buf[2*size:]) {
			t.Error("the read did not arrive whole")
		}
		counters := got(p.Host(0).Counters("efa_0", 1))
		if counters["send_bytes"] != send || counters["rdma_write_bytes"] != size || counters["rdma_read_bytes"] != size || counters["retrans_pkts"] != 0 {
			t.Errorf("the counters are %v", counters)
		}
		nothingIsWrong(t, p.Fabric)
	})
}

// orderOf returns the order in which sixteen messages arrive, and in which their sends complete.
func orderOf(t *testing.T, kind uverbs.QPType, seed uint64) (arrived, completed []uint64) {
	synctest.Test(t, func(t *testing.T) {
		p := newEFAPair(t, "efa:2", seed, uverbs.QPConfig{Type: kind}, 4096)
		for i := range 16 {
			check(t, p.b.qp.Recv(0, p.b.mr.Slice(0, 64)))
			check(t, p.a.qp.Post(&uverbs.Work{ID: uint64(i), Op: uverbs.OpSendImm, To: p.toB, Imm: uint32(i)}))
		}
		for range 16 {
			arrived, completed = append(arrived, uint64(p.b.ends(efaio.StatusOK).Imm)), append(completed, p.a.ends(efaio.StatusOK).ID)
		}
	})
	return arrived, completed
}

func TestSRDReordersFromTheSeed(t *testing.T) {
	first, completed := orderOf(t, uverbs.SRD, 0)
	again, _ := orderOf(t, uverbs.SRD, 0)
	other, _ := orderOf(t, uverbs.SRD, 1)
	if slices.IsSorted(first) || slices.IsSorted(completed) || !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("seed 0 gives %v and then %v, with completions %v; seed 1 gives %v", first, again, completed, other)
	}
	if datagrams, _ := orderOf(t, uverbs.UD, 0); !slices.IsSorted(datagrams) {
		t.Errorf("UD arrived as %v", datagrams)
	}
}

// On RC, a send after a write says that the write has arrived.
func TestASendOvertakesAWrite(t *testing.T) {
	onEFA(t, srd, func(t *testing.T, p *efaPair) {
		const rounds, size = 10, 100_000
		early := 0
		for i := range rounds {
			check(t, p.b.qp.Recv(0))
			check(t, p.a.qp.WriteTo(0, 0, p.toB, p.b.mr.Remote().At(i*size), p.a.mr.Slice(0, size)))
			check(t, p.a.qp.SendTo(0, 0, p.toB))
			if p.b.ends(efaio.StatusOK); got(p.Host(1).Counters("efa_0", 1))["rdma_write_recv_bytes"] < uint64(i+1)*size {
				early++
			}
			p.a.ends(efaio.StatusOK)
			p.a.ends(efaio.StatusOK)
		}
		if early < rounds/2 {
			t.Errorf("only %d of %d sends came before their write was whole", early, rounds)
		}
	})
}

func TestWhatAPeerRefusesFailsAlone(t *testing.T) {
	write := func(p *efaPair, to uverbs.Remote) error {
		return p.a.qp.WriteTo(1, 0, p.toB, to, p.a.mr.Slice(0, 10_000))
	}
	for name, c := range map[string]struct {
		post   func(*efaPair) error
		status efaio.Status
		cause  sim.Cause
		words  string
	}{
		"no QP": {func(p *efaPair) error {
			return p.a.qp.SendTo(1, 0, uverbs.Destination{AH: p.toB.AH, QPN: p.a.qp.Number(), QKey: p.toB.QKey})
		}, efaio.StatusBadDestQPN, sim.CauseNoSuchQP, "the number of a QP on host0"},
		"Q_Key": {func(p *efaPair) error {
			return p.a.qp.WriteTo(1, 0, uverbs.Destination{AH: p.toB.AH, QPN: p.toB.QPN, QKey: 5}, p.b.mr.Remote(), p.a.mr.Slice(0, 8))
		}, efaio.StatusBadDestQPN, sim.CauseQKey, "0x00000005"},
		"no receive": {func(p *efaPair) error { return p.a.qp.SendTo(1, 0, p.toB) }, efaio.StatusRNR, sim.CauseNoReceive, "no receive posted"},
		"own key":    {func(p *efaPair) error { return write(p, p.a.mr.Remote()) }, efaio.StatusBadAddress, sim.CauseUnknownKey, "a region on host0"},
		"past the end": {func(p *efaPair) error {
			there := p.b.mr.Remote()
			there.Addr += there.Len - 9999
			return write(p, there)
		}, efaio.StatusBadAddress, sim.CauseOutOfRange, "10000 bytes"},
		"no AH back": {func(p *efaPair) error {
			return errors.Join(p.toA.AH.Close(), write(p, p.b.mr.Remote()))
		}, efaio.StatusUnknownPeer, sim.CauseNoAH, "no address handle for the sender"},
		"short receive": {func(p *efaPair) error {
			defer p.b.ends(efaio.StatusBadLength)
			return errors.Join(p.b.qp.Recv(2, p.b.mr.Slice(0, 8927)), p.a.qp.SendTo(1, 0, p.toB, p.a.mr.Slice(0, 8928)))
		}, efaio.StatusRemoteBadLength, sim.CauseShortReceive, "room for 8927 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			retries := 3
			onEFA(t, uverbs.QPConfig{Type: uverbs.SRD, RNRRetries: &retries}, func(t *testing.T, p *efaPair) {
				before := bytes.Clone(p.b.buf)
				check(t, c.post(p))
				p.a.ends(c.status)
				blames(t, p.Fabric, c.cause, "host0: ", "SRD QP", "failed", c.words)
				if !bytes.Equal(before, p.b.buf) {
					t.Error("the peer's memory changed")
				}
				p.works()
			})
		})
	}
}

func TestSRDWaitsForAReceive(t *testing.T) {
	onEFA(t, srd, func(t *testing.T, p *efaPair) {
		check(t, p.a.qp.SendTo(1, 0, p.toB, p.a.mr.Slice(0, 8000)))
		check(t, p.a.qp.WriteTo(2, 0, p.toB, p.b.mr.Remote(), p.a.mr.Slice(0, 8)))
		if c := p.a.ends(efaio.StatusOK); c.ID != 2 {
			t.Fatal("a send completed without a receive")
		}
		p.a.staysEmpty(3 * time.Second)
		blames(t, p.Fabric, sim.CauseNoReceive, "send of 8000 bytes", "is waiting")
		check(t, p.b.qp.Recv(3, p.b.mr.Slice(0, 8000)))
		check(t, p.b.qp.Recv(4, p.b.mr.Slice(0, 8000)))
		p.a.ends(efaio.StatusOK)
		p.b.ends(efaio.StatusOK)
		p.b.staysEmpty(time.Second)
	})
}

func TestASilentPeerFailsOnlyItsOwnRequests(t *testing.T) {
	for want, heard := range map[efaio.Status]bool{efaio.StatusUnresponsive: true, efaio.StatusUnreachable: false} {
		synctest.Test(t, func(t *testing.T) {
			p := newEFAPair(t, "efa:3", 0, srd, 1<<20)
			if heard {
				p.works()
			}
			third := newPeer(t, p.Host(2), srd, 64)
			cut := simtest.Inject(t, p.Fabric, sim.Cut(p.Host(1).Node().Port(1)))
			for i := range 5 { // far more than a window
				check(t, p.a.qp.WriteTo(uint64(i), 0, p.toB, p.b.mr.Remote(), p.a.mr.Slice(0, 1<<20)))
			}
			check(t, third.qp.Recv(0))
			check(t, p.a.qp.SendTo(9, 0, p.a.destination(third)))
			began := time.Now()
			p.a.ends(efaio.StatusOK)
			for range 5 {
				p.a.ends(want)
			}
			if took := time.Since(began); took < time.Second || took > 1100*time.Millisecond {
				t.Errorf("the requests failed after %v", took)
			}
			blames(t, p.Fabric, sim.CauseLinkDown, "failed", `"switch0" port 2`)
			cut.Stop()
			p.works()
		})
	}
}

func TestSRDOutlastsAnOutage(t *testing.T) {
	onEFA(t, srd, func(t *testing.T, p *efaPair) {
		cut := simtest.Inject(t, p.Fabric, sim.Cut(p.Host(0).Node().Port(1)))
		check(t, p.a.qp.WriteTo(1, 0, p.toB, p.b.mr.Remote(), p.a.mr.Slice(0, 1<<20)))
		p.a.staysEmpty(500 * time.Millisecond)
		blames(t, p.Fabric, sim.CauseLinkDown, "is waiting")
		cut.Stop()
		if p.a.ends(efaio.StatusOK); !bytes.Equal(p.a.buf, p.b.buf) {
			t.Error("the write did not arrive whole")
		}
	})
}

func TestClosingAnAHFlushesItsRequests(t *testing.T) {
	onEFA(t, srd, func(t *testing.T, p *efaPair) {
		check(t, p.a.qp.SendTo(1, 0, p.toB))
		check(t, p.toB.AH.Close())
		p.a.ends(efaio.StatusFlushed)
		blames(t, p.Fabric, sim.CauseNoAH, "closed before its completion")
		p.toB = p.a.destination(p.b)
		p.works()
	})
}

func TestALocalErrorStopsLaterSends(t *testing.T) {
	onEFA(t, srd, func(t *testing.T, p *efaPair) {
		bad := p.a.mr.Slice(0, 8)
		bad.Key = p.b.mr.Remote().Key
		check(t, p.a.qp.SendTo(1, uverbs.More, p.toB, bad))
		check(t, p.a.qp.SendTo(2, 0, p.toB))
		p.a.ends(efaio.StatusInvalidLKey)
		p.a.ends(efaio.StatusFlushed)
		blames(t, p.Fabric, sim.CauseUnknownKey, "lkey", "a region on host1")
	})
}

func TestAPostHeldBackOnEFAIsBlamed(t *testing.T) {
	onEFA(t, uverbs.QPConfig{Type: uverbs.SRD, Sends: 32}, func(t *testing.T, p *efaPair) {
		for range 40 { // into the ring's second lap
			p.works()
			nothingIsWrong(t, p.Fabric)
		}
		check(t, p.a.qp.WriteTo(1, uverbs.More, p.toB, p.b.mr.Remote(), p.a.mr.Slice(0, 8)))
		p.a.staysEmpty(time.Second)
		blames(t, p.Fabric, sim.CauseNoDoorbell, "RDMA write", "More")
		check(t, p.a.qp.Ring())
		p.a.ends(efaio.StatusOK)
		check(t, p.a.qp.Reset())
		nothingIsWrong(t, p.Fabric)
	})
}

func TestDrainOutlastsAnOverrunOnEFA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := unchecked(simtest.NewWith(t, sim.Config{Topology: got(topo.EFA(1, 1))}))
		p := simtest.NewPeer(t, f.Host(0), simtest.PeerConfig{CQ: uverbs.CQConfig{Depth: 4}, QP: srd})
		var want, ended []uint64
		for id := range uint64(20) {
			check(t, p.QP.Recv(id))
			want = append(want, id)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		check(t, p.QP.Drain(ctx, func(c uverbs.Completion) { ended = append(ended, c.ID) }))
		if slices.Sort(ended); !slices.Equal(ended, want) {
			t.Errorf("the receives that ended are %v", ended)
		}
	})
}

func TestAnErrorNamesQPZeroByItsNumber(t *testing.T) {
	onEFA(t, srd, func(t *testing.T, p *efaPair) {
		if err := p.a.qp.SendTo(1, 0, p.toA); err == nil || !strings.HasPrefix(err.Error(), "efa_0 QP 0x000000: ") {
			t.Errorf("got %v", err)
		}
	})
}

func TestEFADatagramsAreLostInSilence(t *testing.T) {
	onEFA(t, uverbs.QPConfig{Type: uverbs.UD}, func(t *testing.T, p *efaPair) {
		check(t, p.a.qp.SendTo(1, 0, p.toB, p.a.mr.Slice(0, 8)))
		p.a.ends(efaio.StatusOK)
		p.b.staysEmpty(time.Second)
		blames(t, p.Fabric, sim.CauseNoReceive, "UD QP 0x000000", "was lost")
		p.works()
		if !bytes.Equal(p.b.buf[uverbs.GRHSize:][:8], p.a.buf[:8]) {
			t.Error("the datagram is not after its header's room")
		}
	})
}

func TestMisuseIsCaughtOnEFA(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := got(sim.New(sim.Config{Topology: got(topo.EFA(2, 1))}))
		t.Cleanup(func() { f.Close() })
		f.SetChecks(sim.AllChecks)
		a, b := newPeer(t, f.Host(0), srd, 64), newPeer(t, f.Host(1), srd, 64)
		toB := a.destination(b)
		check(t, b.qp.Recv(0, b.mr.Slice(0, 64)))
		check(t, a.qp.SendTo(1, 0, toB, a.mr.Slice(0, 8)))
		a.buf[7]++
		a.ends(efaio.StatusOK)
		blames(t, f, sim.CauseBufferChanged, "8 bytes at offset 0")
		check(t, b.qp.Recv(0, b.mr.Slice(0, 64)))
		check(t, b.mr.Close())
		blames(t, f, sim.CauseMRInUse, "posted receive")
	})
}

func TestSRDFillsItsLink(t *testing.T) {
	for spec, least := range map[string]float64{"efa:2": 94, "efa:2,rate=400": 375} {
		synctest.Test(t, func(t *testing.T) {
			const size, count = 1 << 20, 16
			p := newEFAPair(t, spec, 0, srd, 2*size)
			unchecked(p.Fabric)
			began := time.Now()
			for range count {
				check(t, p.a.qp.WriteTo(0, 0, p.toB, p.b.mr.Remote(), p.a.mr.Slice(0, size)))
			}
			for range count {
				p.a.ends(efaio.StatusOK)
			}
			if gbps := 8 * size * count / float64(time.Since(began)); gbps < least {
				t.Errorf("%s carries %.1f Gb/s in modelled time, want at least %v", spec, gbps, least)
			}
		})
	}
}

func TestAnEFAHostLooksLikeOne(t *testing.T) {
	f := simtest.NewWith(t, sim.Config{Topology: got(topo.Generate("efa:2x3,generation=1"))})
	h := f.Host(1)
	if len(f.Hosts()) != 2 || h.String() != "host1 efa_0" || len(got(h.Devices())) != 3 {
		t.Errorf("the hosts are %v", f.Hosts())
	}
	for name, want := range map[string]string{
		"node_type": "7: unspecified", "device/vendor": "0x1d0f", "device/device": "0xefa0", "ports/1/link_layer": "Unknown",
		"ports/1/lid_mask_count": "1", "ports/1/gids/0": "fe80:0000:0000:0000:0000:00ff:fe00:0006", "ports/1/hw_counters/tx_pkts": "0",
		"ports/1/gids/1": "", "ports/1/counters/port_xmit_data": "", "ports/1/gid_attrs/ndevs/0": "", "device/net/eth2/mtu": "",
	} {
		if text, _ := fs.ReadFile(h.Sysfs(), "class/infiniband/efa_2/"+name); strings.TrimSpace(string(text)) != want {
			t.Errorf("%s is %q, want %q", name, text, want)
		}
	}
	if _, err := h.Open("/dev/infiniband/umad0"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opening a umad node gives %v", err)
	}
	if d := newPeer(t, h, srd, 64).dev; d.Can(uverbs.SRD, uverbs.OpWrite) || !d.Can(uverbs.SRD, uverbs.OpRead) {
		t.Errorf("the first generation offers %v", d.Services())
	}
}

func TestAnEFAComesBackFromAFailure(t *testing.T) {
	for name, fault := range map[string]func(*sim.Host) sim.Fault{
		"removed": sim.RemoveDevice, "halted": sim.FatalEvent, "killed": func(h *sim.Host) sim.Fault { return sim.Kill(h.Node()) },
	} {
		t.Run(name, func(t *testing.T) {
			onEFA(t, srd, func(t *testing.T, p *efaPair) {
				p.works()
				check(t, p.a.qp.ReadFrom(1, 0, p.toB, p.b.mr.Remote(), p.a.mr.Slice(0, 1<<20)))
				check(t, p.b.qp.SendTo(2, 0, p.toA, p.b.mr.Slice(0, 8000)))
				time.Sleep(20 * time.Microsecond)
				failure := simtest.Inject(t, p.Fabric, fault(p.Host(1)))
				p.a.ends(efaio.StatusUnresponsive)
				blames(t, p.Fabric, sim.CauseLinkDown, "RDMA read", "the adapter of host1 failed")
				failure.Stop()
				p.b = newPeer(t, p.Host(1), srd, 4096)
				p.toB = p.a.destination(p.b)
				p.works()
			})
		})
	}
}

func TestSRDSharesAnIncast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const senders, size = 16, 1 << 20
		f := unchecked(simtest.NewWith(t, sim.Config{Topology: got(topo.EFA(senders+1, 1))}))
		target, began := newPeer(t, f.Host(senders), srd, size), time.Now()
		var all []*peer
		for i := range senders {
			p := newPeer(t, f.Host(i), srd, size)
			target.destination(p)
			check(t, p.qp.WriteTo(0, 0, p.destination(target), target.mr.Remote(), p.mr.Slice(0, size)))
			all = append(all, p)
		}
		for _, p := range all {
			p.ends(efaio.StatusOK)
		}
		if gbps := 8 * senders * size / float64(time.Since(began)); gbps < 90 {
			t.Errorf("the target took %.1f Gb/s in modelled time", gbps)
		}
	})
}
