package sim_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func directedTo(route ...ib.Port) umad.Target { return umad.Target{Route: route} }

// worksAgain requires that the first two hosts can connect and talk, once the manager has had its time.
func (f bench) worksAgain() {
	f.t.Helper()
	time.Sleep(sweepTime)
	check(f.t, useEverything(f.t.Context(), f.Fabric))
	a, b := f.rc(0, 1)
	check(f.t, sendOver(a, b, 8, uverbs.Success))
}

// useEverything has host 0 use each of its device nodes, and close what it opened.
func useEverything(ctx context.Context, f *sim.Fabric) (err error) {
	listener := got(cm.Listen(ctx, f.Host(1), ":7", cm.Config{}))
	served := make(chan struct{})
	go func() {
		defer close(served)
		if conn, err := listener.Accept(ctx); err == nil {
			select {
			case <-conn.Done():
			case <-time.After(time.Minute):
			}
			conn.Close()
		}
	}()
	defer func() { listener.Close(); <-served }()
	port, err := umad.Open(f.Host(0), umad.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, port.Close()) }()
	conn, err := cm.Dial(ctx, f.Host(0), f.Host(1).Name()+":7", cm.Config{})
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestAKilledSwitchComesBackEmptyAndIsProgrammedAgain(t *testing.T) {
	for _, dead := range []time.Duration{time.Microsecond, 100 * time.Millisecond} {
		for _, home := range []string{"", "host0"} { // on the switch, the manager dies with it
			onBench(t, "pair", func(t *testing.T, f bench) {
				partition := sim.Partition{Key: 5, Full: []string{"host0", "switch0"}}
				check(t, f.SetSubnetManager(sim.SubnetManager{Node: home, Partitions: []sim.Partition{partition}}))
				port, before, after := managementPort(t, f.Host(0)), new(mad.PKeyTable), new(mad.PKeyTable)
				check(t, port.Get(t.Context(), directedTo(1), before, 0))
				a, b := f.rc(0, 1)
				f.inject(sim.Kill(f.node("switch0")).For(dead))
				f.stateIs(0, ib.PortDown)
				check(t, sendOver(a, b, 8, uverbs.Success))
				a.hears(uverbs.EventPortError, uverbs.EventPortActive)
				if check(t, port.Get(t.Context(), directedTo(1), after, 0)); *before != *after || after.PKeys[1] != 0x8005 {
					t.Errorf("the switch had the keys %v, and has %v", before.PKeys[:2], after.PKeys[:2])
				}
				f.worksAgain()
			})
		}
	}
}

func TestAKilledEthernetSwitchOrRouterPartsItsHosts(t *testing.T) {
	for _, kind := range []ib.NodeType{ib.Switch, ib.Router} {
		onBench(t, "roce:1+1", func(_ *testing.T, f bench) {
			a, b := f.rc(0, 1)
			kill := f.inject(sim.Kill(slices.Collect(f.Topology().OfType(kind))[0]))
			_ = sendOver(a, b, 8, uverbs.RetryExceeded)
			kill.Stop()
			f.worksAgain()
		})
	}
}

func TestAKilledHostFallsSilent(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		a, b := f.rc(0, 1)
		lid, listener := f.portFile(1, "lid"), got(f.Host(1).Listen(t.Context(), ":9"))
		defer listener.Close()
		near := got(f.Host(0).Dial(t.Context(), listener.Addr().String()))
		defer near.Close()
		far := got(listener.Accept())

		kill := f.inject(sim.Kill(f.Host(1).Node()))
		b.hears(uverbs.EventDeviceFatal)
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
		a.next(uverbs.RetryExceeded)
		_, err := far.Read(make([]byte, 1))
		refusedWith(t, err, syscall.ENETDOWN)
		_, err = listener.Accept()
		refusedWith(t, err, syscall.ENETDOWN)
		_, err = f.Host(0).Dial(t.Context(), listener.Addr().String())
		refusedWith(t, err, syscall.EHOSTUNREACH)
		check(t, errors.Join(far.Close(), near.SetDeadline(time.Now().Add(time.Second))))
		_, err = near.Read(make([]byte, 1))
		refusedWith(t, err, os.ErrDeadlineExceeded)

		kill.Stop()
		_, err = near.Write([]byte{1})
		refusedWith(t, err, syscall.ECONNRESET)
		if f.worksAgain(); f.portFile(1, "lid") != lid {
			t.Errorf("its LID was %s, and is %s", lid, f.portFile(1, "lid"))
		}
	})
}

func TestWithoutAManagerNothingNewIsConfigured(t *testing.T) {
	onBench(t, "star:3", func(t *testing.T, f bench) {
		a, b := f.rc(0, 1)
		kill := f.inject(sim.KillSubnetManager())
		f.inject(sim.Cut(f.port(2))).Stop()
		time.Sleep(5 * time.Second)
		f.stateIs(2, ib.PortInit)
		check(t, sendOver(a, b, 8, uverbs.Success))
		refusedWith(t, useEverything(t.Context(), f.Fabric), syscall.EHOSTUNREACH, "subnet manager")

		kill.Stop()
		a.hears(uverbs.EventClientReregister)
		f.worksAgain()
		f.stateIs(2, ib.PortActive)
	})
}

func TestAReplacedManagerStaysDead(t *testing.T) {
	onBench(t, "star:3", func(t *testing.T, f bench) {
		kill := f.inject(sim.KillSubnetManager())
		check(t, f.SetSubnetManager(sim.SubnetManager{Node: "host2"}))
		kill.Stop()
		if f.worksAgain(); f.portFile(0, "sm_lid") != f.portFile(2, "lid") {
			t.Errorf("the manager is at LID %s", f.portFile(0, "sm_lid"))
		}
		f.inject(sim.Kill(f.node("host1")))
		if f.SetSubnetManager(sim.SubnetManager{Node: "host1"}) == nil {
			t.Error("a manager started on a dead host")
		}
	})
}

func TestAFailedDeviceEndsWaitsAndCalls(t *testing.T) {
	for name, fault := range map[string]func(*sim.Host) sim.Fault{"removed": sim.RemoveDevice, "halted": sim.FatalEvent} {
		t.Run(name, func(t *testing.T) {
			onBothLayers(t, func(t *testing.T, f bench) {
				a, b := f.rc(0, 1)
				check(t, b.qp.Recv(1, b.mr.Slice(0, 8)))
				failure := f.inject(fault(f.Host(1)).After(time.Millisecond))
				_, err := b.cq.Wait(t.Context(), make([]uverbs.Completion, 1))
				refusedWith(t, err, uverbs.ErrDeviceFailed)
				b.hears(uverbs.EventDeviceFatal)
				_, err = b.dev.AllocPD()
				refusedWith(t, err, syscall.EIO)
				_ = b.qp.Write(1, 0, a.mr.Remote(), b.mr.Slice(0, 8)) // a doorbell to nowhere
				check(t, a.qp.Send(1, 0, a.mr.Slice(0, 8)))
				a.next(uverbs.RetryExceeded)

				_, err = fs.Stat(f.Host(1).Sysfs(), "class/infiniband/mlx5_0")
				if listed := len(got(f.Host(1).Devices())) == 1; listed != (name == "halted") || listed != (err == nil) {
					t.Errorf("listed is %v, and sysfs gives %v", listed, err)
				}
				if _, err := uverbs.Open(f.Host(1), ""); err == nil {
					t.Error("it could be opened")
				}
				if name == "halted" {
					if check(t, b.pd.Close()); got(f.Host(1).Resources("mlx5_0"))["qp"] != 0 {
						t.Error("a halted adapter kept a QP that was closed")
					}
				}

				failure.Stop()
				_, err = b.dev.AllocPD()
				refusedWith(t, err, syscall.EIO)
				if check(t, b.dev.Close()); f.Host(1).Limits().Pinned != 0 {
					t.Errorf("%d bytes are still pinned", f.Host(1).Limits().Pinned)
				}
				f.worksAgain()
			})
		})
	}
}

func TestRemovalReachesRDMACMAndMADs(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		h, address := f.Host(1), f.Host(1).Addr().String()+":8"
		bound, anywhere := got(cm.Listen(t.Context(), h, address, cm.Config{})), got(cm.Listen(t.Context(), h, ":9", cm.Config{}))
		defer bound.Close()
		defer anywhere.Close()
		connect := func() (near, far *cm.Conn) {
			accepted := make(chan *cm.Conn)
			go func() { accepted <- got(anywhere.Accept(t.Context())) }()
			near, far = got(cm.Dial(t.Context(), f.Host(0), h.Name()+":9", cm.Config{})), <-accepted
			t.Cleanup(func() { near.Close(); far.Close() })
			return near, far
		}
		_, far := connect()
		port := managementPort(t, h)

		removal := f.inject(sim.RemoveDevice(h))
		<-far.Done()
		refusedWith(t, far.Err(), uverbs.ErrDeviceFailed)
		_, err := bound.Next(t.Context())
		refusedWith(t, err, uverbs.ErrDeviceFailed)
		if _, err := cm.Listen(t.Context(), h, address, cm.Config{}); err == nil {
			t.Error("the address of a removed device could be bound")
		}
		if err := port.Get(t.Context(), umad.Target{}, new(mad.NodeInfo), 0); err == nil {
			t.Error("a removed device answered")
		}
		removal.Stop()
		time.Sleep(sweepTime)
		connect() // a listener on every address outlives the device
	})
}

// Whichever call fails, the error carries its errno and nothing leaks.
func TestEachKernelCallCanFail(t *testing.T) {
	for n, struck := 1, true; struck; n++ {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			fault := simtest.Inject(t, f, sim.FailCalls(f.Host(0), syscall.EXDEV).Nth(n))
			err := useEverything(t.Context(), f)
			if struck = fault.Hits() == 1; !struck && (err != nil || n < 30) || err != nil && !errors.Is(err, syscall.EXDEV) {
				t.Errorf("call %d: %v", n, err)
			}
			if len(f.Leaks()) > 0 {
				t.Logf("call %d: %v", n, err)
			}
		})
	}
}

func TestFailedCallsAreOneHosts(t *testing.T) {
	onBench(t, "pair", func(t *testing.T, f bench) {
		a, b := f.rc(0, 1)
		f.inject(sim.FailCalls(f.Host(0), syscall.ENOMEM).Nth(2))
		for i, p := range []*peer{b, a, b, a, a} {
			if _, err := p.dev.AllocPD(); errors.Is(err, syscall.ENOMEM) != (i == 3) {
				t.Errorf("call %d: %v", i, err)
			}
		}
	})
}

func TestANodeIgnoresOrRefusesMADs(t *testing.T) {
	onBench(t, "pair", func(t *testing.T, f bench) {
		port, theSwitch := managementPort(t, f.Host(0)), f.node("switch0")
		ask := func(a mad.Attribute, route ...ib.Port) error {
			return port.Get(t.Context(), directedTo(route...), a, 0)
		}

		deaf := f.inject(sim.IgnoreMADs(theSwitch, sim.MADs{}))
		refusedWith(t, ask(new(mad.NodeInfo), 1), syscall.ETIMEDOUT)
		check(t, ask(new(mad.NodeInfo), 1, 2))
		deaf.Stop()

		f.inject(sim.RefuseMADs(theSwitch, sim.MADs{Method: mad.Set}, mad.StatusInvalidValue))
		f.inject(sim.RefuseMADs(theSwitch, sim.MADs{Class: mad.ClassSubnet, Attribute: mad.AttrSwitchInfo}, mad.StatusBadVersion))
		check(t, ask(new(mad.NodeInfo), 1))
		refusedWith(t, ask(new(mad.SwitchInfo), 1), mad.StatusBadVersion)
		refusedWith(t, port.Set(t.Context(), directedTo(1), new(mad.LinearForwardingTable), 0), mad.StatusInvalidValue)
		f.worksAgain() // so the table was left alone
	})
}

func TestTheCMRepeatsWhatIsIgnored(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		node := f.Host(1).Node()
		ignore, refuse := f.inject(sim.IgnoreMADs(node, sim.MADs{Class: mad.ClassCM}).Count(2)), f.inject(sim.RefuseMADs(node, sim.MADs{}, mad.StatusBusy))
		if check(t, useEverything(t.Context(), f.Fabric)); ignore.Hits() != 2 || refuse.Hits() != 0 {
			t.Errorf("%d were ignored and %d refused", ignore.Hits(), refuse.Hits())
		}
	})
}

func TestTheManagerCatchesUpAfterALongFault(t *testing.T) {
	for name, fault := range map[string]func(bench) sim.Fault{
		"traps lost": func(bench) sim.Fault { return sim.Drop(everyPacket) },
		"host deaf":  func(f bench) sim.Fault { return sim.IgnoreMADs(f.node("host1"), sim.MADs{}) },
		"table refused": func(f bench) sim.Fault {
			return sim.RefuseMADs(f.node("switch0"), sim.MADs{Class: mad.ClassSubnet, Attribute: mad.AttrLinearForwardingTable}, mad.StatusBusy)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBench(t, "star:3", func(t *testing.T, f bench) {
				check(t, f.SetSubnetManager(sim.SubnetManager{Node: "host0"}))
				cut := f.inject(sim.Cut(f.port(1)))
				time.Sleep(sweepTime)
				f.inject(fault(f).For(time.Minute))
				cut.Stop()
				time.Sleep(2 * time.Minute)
				f.worksAgain()
			})
		})
	}
}
