package sim_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// suspect is a program of two connected peers.
type suspect struct {
	*testing.T
	fabric *sim.Fabric
	a, b   *peer
}

// misusesOf runs a program in virtual time, and returns what those checks catch.
func misusesOf(t *testing.T, checks sim.Checks, program func(suspect)) (caught []sim.Finding) {
	synctest.Test(t, func(t *testing.T) {
		f := got(sim.New(sim.Config{}))
		defer f.Close()
		f.SetChecks(checks)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8192)
		program(suspect{t, f, a, b})
		check(t, errors.Join(a.dev.Close(), b.dev.Close()))
		caught = slices.DeleteFunc(f.Diagnose().Findings, func(f sim.Finding) bool { return f.Outcome != sim.Misused })
	})
	return caught
}

// order tells the race detector that the program's last step is over.
func (s suspect) order() { got(s.a.dev.Port(1)) }

func (s suspect) region(p *peer) *uverbs.MR { return got(p.pd.Register(p.buf, everyRight)) }

// onChannel connects QPs whose receiving ends share a CQ with a channel.
func (s suspect) onChannel(qps int) (*uverbs.Channel, *uverbs.CQ, func(each int)) {
	channel := got(s.b.dev.CreateChannel())
	cq := got(s.b.dev.CreateCQ(uverbs.CQConfig{Channel: channel}))
	var pairs [][2]*uverbs.QP
	for range qps {
		near, far := got(s.a.pd.CreateQP(uverbs.QPConfig{SendCQ: s.a.cq})), got(s.b.pd.CreateQP(uverbs.QPConfig{SendCQ: cq}))
		connect(s, near, far, uverbs.ConnectConfig{})
		pairs = append(pairs, [2]*uverbs.QP{near, far})
	}
	return channel, cq, func(each int) {
		for i := range qps * each {
			check(s, errors.Join(pairs[i%qps][1].Recv(0), pairs[i%qps][0].Send(0, uverbs.Unsignaled)))
		}
		time.Sleep(time.Millisecond)
	}
}

func (s suspect) sleepsOut(channel *uverbs.Channel, d time.Duration) {
	ctx, cancel := context.WithTimeout(s.Context(), d)
	defer cancel()
	if _, err := channel.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
		s.Errorf("the wait ended with %v", err)
	}
}

func (s suspect) writes(cq *uverbs.CQ, n int) {
	near, far := got(s.a.pd.CreateQP(uverbs.QPConfig{SendCQ: cq})), got(s.b.pd.CreateQP(uverbs.QPConfig{SendCQ: s.b.cq}))
	connect(s, near, far, uverbs.ConnectConfig{})
	for range n {
		check(s, near.Write(0, 0, s.b.mr.Remote()))
	}
	time.Sleep(time.Millisecond)
}

func (s suspect) rings(index uint16, qpn uint32) {
	config := s.a.qp.MLX().Config()
	var head [8]byte
	binary.BigEndian.PutUint16(head[1:], index)
	binary.BigEndian.PutUint32(head[4:], qpn<<8|1)
	config.Register.Store((*[4]byte)(config.Record[4:]), 0, head)
}

var misuses = []struct {
	name    string
	check   sim.Checks
	cause   sim.Cause
	words   string
	madeIn  string
	program func(suspect)
}{
	{"a buffer is reused before it is read", sim.CheckBuffers, sim.CauseBufferChanged, "100 bytes at offset 10 of MR", "rig_test.go", func(s suspect) {
		check(s, s.a.qp.Write(0, 0, s.b.mr.Remote(), s.a.mr.Slice(10, 110)))
		s.a.buf[109]++
		s.order()
		s.a.next(uverbs.Success)
	}},
	{"a buffer is reused once it has arrived", sim.CheckBuffers, sim.CauseBufferChanged, "RC QP 0x000100", "rig_test.go", func(s suspect) {
		got(s.fabric.Inject(sim.Drop(sim.Packets{From: portOf(s.fabric, 1)}).Count(1)))
		check(s, errors.Join(s.b.qp.Recv(0, s.b.mr.Slice(0, 8)), s.a.qp.Send(0, uverbs.Unsignaled, s.a.mr.Slice(0, 8))))
		s.b.next(uverbs.Success)
		s.a.buf[0]++
		s.order()
		time.Sleep(time.Second)
	}},
	{"a buffer is echoed and reused, beside a receive", sim.CheckBuffers, sim.CauseBufferChanged, "8 bytes at offset 0", "rig_test.go", func(s suspect) {
		check(s, s.b.qp.Write(0, 0, s.a.mr.Remote(), s.b.mr.Slice(0, 8)))
		s.b.next(uverbs.Success)
		check(s, s.b.qp.Write(0, 0, s.a.mr.Remote().At(8), s.b.mr.Slice(8, 16)))
		check(s, s.a.qp.Write(0, 0, s.b.mr.Remote(), s.a.mr.Slice(0, 8)))
		s.a.buf[0]++
		s.order()
		s.a.next(uverbs.Success)
	}},
	{"a buffer is reused while other traffic goes on", sim.CheckBuffers, sim.CauseBufferChanged, "8 bytes at offset 0", "rig_test.go", func(s suspect) {
		check(s, s.a.qp.Send(0, 0, s.a.mr.Slice(0, 8))) // it waits for a receive
		s.a.buf[0]++
		s.order()
		for i := range 5000 {
			check(s, s.b.qp.Write(0, 0, s.a.mr.Remote().At(100+i%2*100), s.b.mr.Slice(8, 9)))
			s.b.next(uverbs.Success)
		}
		check(s, s.b.qp.Recv(0, s.b.mr.Slice(0, 8)))
		s.a.next(uverbs.Success)
	}},
	{"a buffer is reused, and the peer writes over it too", sim.CheckBuffers, sim.CauseBufferChanged, "8 bytes at offset 0", "rig_test.go", func(s suspect) {
		check(s, s.a.qp.Send(0, 0, s.a.mr.Slice(0, 8)))
		s.a.buf[0]++
		s.order()
		check(s, s.b.qp.Write(0, 0, s.a.mr.Remote(), s.b.mr.Slice(8, 16)))
		s.b.next(uverbs.Success)
		check(s, s.b.qp.Recv(0, s.b.mr.Slice(0, 8)))
		s.a.next(uverbs.Success)
	}},
	{"a buffer is reused, and nobody waits for its request", sim.CheckBuffers, sim.CauseBufferChanged, "8 bytes at offset 0", "rig_test.go", func(s suspect) {
		check(s, s.a.qp.Send(0, 0, s.a.mr.Slice(0, 8)))
		s.a.buf[0]++
	}},
	{"an MR is closed under a receive from before the check was on", sim.CheckMRs, sim.CauseMRInUse, "under a posted receive", "misuse_test.go", func(s suspect) {
		mr, checks := s.region(s.a), s.fabric.Checks()
		check(s, s.region(s.a).Close())
		s.fabric.SetChecks(0)
		check(s, s.a.qp.Recv(0, mr.Slice(0, 8)))
		s.fabric.SetChecks(checks)
		check(s, mr.Close())
	}},
	{"an MR is closed under the last of an SRQ's receives", sim.CheckMRs, sim.CauseMRInUse, "under a posted shared receive", "misuse_test.go", func(s suspect) {
		srq := got(s.b.pd.CreateSRQ(uverbs.SRQConfig{}))
		near := got(s.a.pd.CreateQP(uverbs.QPConfig{SendCQ: s.a.cq}))
		connect(s, near, got(s.b.pd.CreateQP(uverbs.QPConfig{SendCQ: s.b.cq, SRQ: srq})), uverbs.ConnectConfig{})
		older := s.region(s.b)
		check(s, srq.Recv(0, older.Slice(0, 8)))
		for range 200 { // each MR is closed just after its receive is done, and the next is posted
			newer := s.region(s.b)
			check(s, errors.Join(srq.Recv(0, newer.Slice(0, 8)), near.Send(0, 0)))
			s.a.next(uverbs.Success)
			s.b.next(uverbs.Success)
			check(s, older.Close())
			older = newer
		}
		check(s, older.Close())
	}},
	{"a waiter that never arms sleeps a little at a time", sim.CheckWaiters, sim.CauseAsleep, "holds 2 and is not armed", "misuse_test.go", func(s suspect) {
		channel, _, send := s.onChannel(1)
		send(2)
		for range 250 {
			s.sleepsOut(channel, 5*time.Millisecond)
		}
	}},
	{"a doorbell announces more than the ring holds", sim.CheckRings, sim.CauseBadDoorbell, "count of blocks in the ring", "rig_test.go", func(s suspect) {
		config, head := s.a.qp.MLX().Config(), [8]byte{1: 0x3f, 2: 0xff}
		binary.BigEndian.PutUint32(head[4:], config.Number<<8|1)
		config.Register.Store((*[4]byte)(config.Record[4:]), 0x4000, head)
	}},
	{"a datagram's second buffer is reused", sim.CheckBuffers, sim.CauseBufferChanged, "UD QP", "misuse_test.go", func(s suspect) {
		qp := got(s.a.pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: s.a.cq, SendBuffers: 2}))
		check(s, qp.SendTo(0, 0, got(qp.Destination(qp.Endpoint(), uverbs.ConnectConfig{})), s.a.mr.Slice(0, 8), s.a.mr.Slice(50, 58)))
		s.a.buf[50]++
		s.order()
		s.a.next(uverbs.Success)
	}},
	{"an MR is closed under a read", sim.CheckMRs, sim.CauseMRInUse, "under a posted send of RC QP 0x000100", "misuse_test.go", func(s suspect) {
		mr := s.region(s.a)
		check(s, errors.Join(s.a.qp.Read(0, 0, s.b.mr.Remote(), mr.Slice(0, 8)), mr.Close()))
	}},
	{"an MR is closed under a receive", sim.CheckMRs, sim.CauseMRInUse, "under a posted receive", "misuse_test.go", func(s suspect) {
		mr := s.region(s.a)
		check(s, errors.Join(s.a.qp.Recv(0, s.a.mr.Slice(0, 8)), s.a.qp.Recv(0, mr.Slice(0, 8)), mr.Close()))
	}},
	{"an MR is closed under half a message", sim.CheckMRs, sim.CauseMRInUse, "under a posted receive", "misuse_test.go", func(s suspect) {
		mr := s.region(s.b)
		got(s.fabric.Inject(sim.Drop(dataPackets).Skip(1)))
		check(s, errors.Join(s.b.qp.Recv(0, mr.Slice(0, 8192)), s.a.qp.Send(0, 0, s.a.mr.Slice(0, 8192))))
		time.Sleep(time.Millisecond)
		check(s, mr.Close())
	}},
	{"an MR is closed under a shared receive", sim.CheckMRs, sim.CauseMRInUse, "under a posted shared receive", "misuse_test.go", func(s suspect) {
		mr, srq := s.region(s.a), got(s.a.pd.CreateSRQ(uverbs.SRQConfig{}))
		got(s.a.pd.CreateQP(uverbs.QPConfig{SendCQ: s.a.cq, SRQ: srq}))
		check(s, errors.Join(srq.Recv(0, s.a.mr.Slice(0, 8)), srq.Recv(0, mr.Slice(0, 8)), mr.Close()))
	}},
	{"rounding hides a shallow CQ", sim.CheckCQDepth, sim.CauseCQDepth, "held 5 completions and was asked to hold 4", "misuse_test.go", func(s suspect) {
		s.writes(got(s.a.dev.CreateCQ(uverbs.CQConfig{Depth: 4})), 5)
	}},
	{"a CQ shrinks within its ring", sim.CheckCQDepth, sim.CauseCQDepth, "asked to hold 4", "misuse_test.go", func(s suspect) {
		cq := got(s.a.dev.CreateCQ(uverbs.CQConfig{Depth: 7}))
		check(s, cq.Resize(4))
		s.writes(cq, 5)
	}},
	{"one wake-up is followed by one poll", sim.CheckWaiters, sim.CauseAsleep, "it holds 56 from before its last Arm", "misuse_test.go", func(s suspect) {
		channel, cq, send := s.onChannel(16)
		check(s, cq.Arm(false))
		send(4)
		for range 2 { // the second event is for what came after the first
			got(channel.Wait(s.Context()))
			check(s, cq.Arm(false))
			got(cq.Poll(make([]uverbs.Completion, 4)))
		}
		s.sleepsOut(channel, 50*time.Millisecond)
	}},
	{"a waiter that never arms is closed on", sim.CheckWaiters, sim.CauseAsleep, "holds 2 and is not armed", "misuse_test.go", func(s suspect) {
		channel, _, send := s.onChannel(1)
		go channel.Wait(context.Background()) //nolint:errcheck // it ends when the device is closed
		send(2)
		if found, _ := s.fabric.Diagnose().Find(sim.CauseAsleep); s.fabric.Checks()&sim.CheckWaiters != 0 && found.Outcome != sim.Stuck {
			s.Errorf("at first the waiter is %q", found.Outcome)
		}
		time.Sleep(time.Second)
	}},
	{"a WQE has no such opcode", sim.CheckRings, sim.CauseMalformedWQE, "a WQE that has a wrong opcode, 0x7e", "rig_test.go", func(s suspect) {
		check(s, s.a.qp.MLX().Send.PostRaw(0, 0, []byte{3: 0x7e, 7: 1, 15: 0}))
		s.a.next(uverbs.LocalQPError)
		blames(s.T, s.fabric, sim.CauseMalformedWQE, "opcode")
	}},
	{"a doorbell names a WQE that the record does not", sim.CheckRings, sim.CauseBadDoorbell, "WQE index 0x5", "rig_test.go", func(s suspect) {
		s.rings(5, uint32(s.a.qp.Number()))
	}},
	{"a doorbell names no QP", sim.CheckRings, sim.CauseBadDoorbell, "a wrong QP number, 0x999", "", func(s suspect) { s.rings(0, 0x999) }},
	{"an arm request is not the record's", sim.CheckRings, sim.CauseBadDoorbell, "arm request 0x7", "rig_test.go", func(s suspect) {
		config, head := s.a.cq.MLX().Config(), [8]byte{3: 7}
		binary.BigEndian.PutUint32(head[4:], config.Number)
		config.Register.Store((*[4]byte)(config.Record[4:]), 1, head)
	}},
	{"an attribute is too wide for the adapter", sim.CheckRings, sim.CauseBadAttribute, "retry_cnt 9, which is too wide and becomes 1", "misuse_test.go", func(s suspect) {
		dev := got(uverbs.Open(careless{s.fabric.Host(0)}, ""))
		defer dev.Close()
		qp := got(got(dev.AllocPD()).CreateQP(uverbs.QPConfig{SendCQ: got(dev.CreateCQ(uverbs.CQConfig{}))}))
		check(s, qp.Connect(s.b.qp.Endpoint(), uverbs.ConnectConfig{}))
	}},
}

// careless is a host whose programs ask for 9 retries, as package uverbs never would.
type careless struct{ host.Host }

type carelessFile struct{ host.File }

func (h careless) Open(path string) (host.File, error) {
	f, err := h.Host.Open(path)
	return carelessFile{f}, err
}

func (f carelessFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	const retriesAndRNRRetries = "\x0e\x07\x07" // after the timeout, in struct ib_uverbs_modify_qp
	for _, b := range append(lent, arg) {
		if at := bytes.Index(b, []byte(retriesAndRNRRetries)); at >= 0 && len(b) < 4096 {
			b[at+1] = 9
		}
	}
	return f.File.Ioctl(request, arg, lent...)
}

func TestEachMisuseIsCaughtByItsOwnCheck(t *testing.T) {
	for _, tc := range misuses {
		t.Run(tc.name, func(t *testing.T) {
			caught := misusesOf(t, tc.check, tc.program)
			if len(caught) != 1 || caught[0].Cause != tc.cause {
				t.Fatalf("caught %q, want %q", caught, tc.cause)
			}
			if namesAll(t, caught[0].String(), tc.words, caught[0].CreatedAt); !strings.Contains(caught[0].CreatedAt, tc.madeIn) {
				t.Errorf("the object was made at %q, want in %s", caught[0].CreatedAt, tc.madeIn)
			}
			if caught := misusesOf(t, sim.AllChecks&^tc.check, tc.program); len(caught) > 0 {
				t.Errorf("with its check off: %q", caught)
			}
		})
	}
}

func TestWhatOnlyLooksLikeMisuse(t *testing.T) {
	for name, program := range map[string]func(suspect){
		"a post and an arm lose their race with Close": func(s suspect) {
			qp, cq := s.a.qp.MLX(), s.a.cq.MLX()
			check(s, s.a.cq.Close())
			check(s, qp.Send.Send(0, 0))
			cq.Arm(false)
		},
		"inline data is reused at once": func(s suspect) {
			check(s, errors.Join(s.b.qp.Recv(0, s.b.mr.Slice(0, 40)), s.a.qp.SendInline(0, 0, s.a.buf[:40])))
			clear(s.a.buf)
			check(s, s.a.mr.Close())
			s.a.next(uverbs.Success)
		},
		"the bytes next to a buffer change": func(s suspect) {
			check(s, s.a.qp.Write(0, 0, s.b.mr.Remote(), s.a.mr.Slice(1, 9)))
			s.a.buf[0]++
			s.a.buf[9]++
			s.a.next(uverbs.Success)
		},
		"a fenced write sends what a read fetched": func(s suspect) {
			check(s, s.a.qp.Read(0, uverbs.More|uverbs.Unsignaled, s.b.mr.Remote(), s.a.mr.Slice(0, 5000)))
			check(s, s.a.qp.Write(0, uverbs.Fence, s.b.mr.Remote().At(100), s.a.mr.Slice(0, 5000)))
			s.a.next(uverbs.Success)
		},
		"both ends receive into the buffer that they send": func(s suspect) {
			for _, p := range []*peer{s.a, s.b} {
				check(s, errors.Join(p.qp.Recv(0, s.region(p).Slice(0, 64)), p.qp.Send(0, 0, p.mr.Slice(0, 64))))
			}
			s.a.next(uverbs.Success)
			s.a.next(uverbs.Success)
		},
		"an MR is closed once its requests are done": func(s suspect) {
			check(s, errors.Join(s.b.qp.Recv(0, s.b.mr.Slice(0, 8)), s.a.qp.Send(0, uverbs.Unsignaled, s.a.mr.Slice(0, 8))))
			check(s, s.a.qp.Write(0, 0, s.b.mr.Remote(), s.region(s.a).Slice(0, 8)))
			s.a.next(uverbs.Success)
			check(s, errors.Join(s.b.qp.Recv(0, s.region(s.b).Slice(0, 8)), s.a.mr.Close(), s.b.mr.Close()))
		},
		"an MR is closed after a flush": func(s suspect) {
			check(s, errors.Join(s.a.qp.Recv(0, s.a.mr.Slice(0, 8)), s.a.qp.Send(0, 0, s.a.mr.Slice(0, 8)), s.a.qp.Flush(), s.a.mr.Close()))
		},
		"a PD is closed with work posted": func(s suspect) {
			mr := s.region(s.a)
			check(s, errors.Join(s.a.qp.Recv(0, mr.Slice(0, 8)), s.a.qp.Send(0, 0, mr.Slice(0, 8)), s.a.pd.Close()))
		},
		"a CQ is filled to its depth twice, and grows": func(s suspect) {
			cq := got(s.a.dev.CreateCQ(uverbs.CQConfig{Depth: 4}))
			s.writes(cq, 4)
			got(cq.Poll(make([]uverbs.Completion, 4)))
			s.writes(cq, 4)
			for _, depth := range []int{6, 20} {
				check(s, cq.Resize(depth))
				s.writes(cq, 2)
			}
		},
		"a wait on one CQ leaves another full": func(s suspect) {
			s.writes(got(s.a.dev.CreateCQ(uverbs.CQConfig{})), 3)
			s.a.waitsInVain(time.Minute)
			go s.a.cq.Wait(context.Background(), make([]uverbs.Completion, 1)) //nolint:errcheck // it ends when the CQ is closed
			time.Sleep(time.Minute)
			check(s, s.a.cq.Close())
		},
		"a waiter wants only solicited completions": func(s suspect) {
			channel, cq, send := s.onChannel(1)
			check(s, cq.Arm(true))
			send(2)
			s.sleepsOut(channel, time.Minute)
		},
		"a worker polls while a dispatcher sleeps": func(s suspect) {
			channel, cq, send := s.onChannel(1)
			send(8)
			defer time.AfterFunc(2*time.Second, func() { got(cq.Poll(make([]uverbs.Completion, 4))) }).Stop()
			s.sleepsOut(channel, time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			if caught := misusesOf(t, sim.AllChecks, program); len(caught) > 0 {
				t.Errorf("caught %q", caught)
			}
		})
	}
}

func TestOverrunIsDiagnosedWithEveryCheckOff(t *testing.T) {
	misusesOf(t, 0, func(s suspect) {
		s.writes(got(s.a.dev.CreateCQ(uverbs.CQConfig{Depth: 4})), 9)
		if found := blames(s.T, s.fabric, sim.CauseCQOverrun, "CQ 0x000401", "overran its ring of 8 entries"); !strings.Contains(found.CreatedAt, "misuse_test.go") {
			s.Errorf("the CQ was made at %q", found.CreatedAt)
		}
	})
}
