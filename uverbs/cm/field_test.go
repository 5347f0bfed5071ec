package cm_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// These are faults that users of other libraries have reported.

func TestLateReceiveCostsLittle(t *testing.T) {
	for name, c := range map[string]struct{ delay, least, most time.Duration }{
		"by default":      {0, time.Millisecond, 2 * time.Millisecond},
		"as rdma_cm sets": {655 * time.Millisecond, 655 * time.Millisecond, 656 * time.Millisecond},
	} {
		virtually(t, name, func(t *testing.T) {
			_, r := simulated(t, "pair")
			client, server := r.conns(t, cm.Config{}, cm.Config{RNRDelay: c.delay})
			a, b, began := endOf(client), endOf(server), time.Now()
			check(t, a.qp.SendInline(1, 0, []byte("early")))
			time.Sleep(time.Millisecond)
			check(t, b.qp.Recv(2, b.mr.Slice(0, 8)))
			if a.succeeds(t); time.Since(began) < c.least || time.Since(began) > c.most {
				t.Errorf("the send took %v", time.Since(began))
			}
			if rnrs(r) == 0 {
				t.Error("no RNR was counted")
			}
		})
	}
}

func rnrs(r rig) uint64 {
	return must(r.server.Counters("mlx5_0", 1))["out_of_buffer"] + must(r.client.Counters("mlx5_0", 1))["out_of_buffer"]
}

func cut(f *sim.Fabric, host int) { must(f.Host(host).Interface(1)).SetUp(false) }

func TestCloseNeverHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "roce:1+1") // where the server still finds its next hop
		l := must(cm.ListenStream(t.Context(), r.server, ":0", cm.StreamConfig{}))
		client, server := r.streams(cm.StreamConfig{}, cm.StreamConfig{})
		conn, _ := r.conns(t, cm.Config{}, cm.Config{})
		unread, address := r.listen(t, cm.Config{})
		dial := func() (*cm.Conn, error) { return cm.Dial(within(t, 2*time.Second), r.client, address, cm.Config{}) }
		dials := []func() (*cm.Conn, error){start(dial), start(dial)}
		time.Sleep(time.Millisecond)
		cut(f, 1)

		blocked := map[string]func() (int, error){
			"Read":             start(func() (int, error) { return client.Read(make([]byte, 1)) }),
			"Write":            start(func() (int, error) { return client.Write(make([]byte, 1<<20)) }),
			"Accept":           start(func() (int, error) { _, err := l.Accept(); return 0, err }),
			"Accept, half way": start(func() (int, error) { _, err := unread.Accept(t.Context()); return 0, err }),
		}
		waiting := start(func() (int, error) { return conn.CQ().Wait(t.Context(), make([]uverbs.Completion, 1)) })
		synctest.Wait()
		began := time.Now()
		wantError(t, client.Close(), syscall.ETIMEDOUT, "262144 bytes were not acknowledged")
		check(t, errors.Join(l.Close(), conn.Close(), unread.Close()))
		for call, wait := range blocked {
			if _, err := wait(); !errors.Is(err, net.ErrClosed) {
				t.Errorf("%s = %v", call, err)
			}
		}
		_, err := waiting()
		if wantError(t, err, uverbs.ErrClosed); time.Since(began) > time.Second {
			t.Errorf("that took %v", time.Since(began))
		}
		check(t, errors.Join(client.Close(), l.Close(), conn.Close(), server.Close()))
		for _, dialed := range dials {
			_, err = dialed()
			wantError(t, err, context.DeadlineExceeded)
		}
	})
}

func TestSLTakesEffect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settings, _, err := smconf.Read(strings.NewReader("qos TRUE\nqos_sl2vl 0,0,1,15,0,0,0,0,0,0,0,0,0,0,0,0\n"), "opensm.conf")
		check(t, err)
		f, r := simulatedWith(t, sim.Config{SubnetManager: sim.SubnetManager{Settings: settings}})
		client, server := r.conns(t, cm.Config{SL: new(ib.SL(2))}, cm.Config{})
		if client.SL != 2 || must(client.QP().Query()).Address.SL != 2 || server.SL != 0 {
			t.Errorf("the SLs in force are %d and %d", client.SL, server.SL)
		}
		var sent []*packet.LRH
		stop := f.Tap(func(c sim.Crossing) { sent = append(sent, c.Decode().Layer(packet.LayerTypeLRH).(*packet.LRH)) })
		a, b := endOf(client), endOf(server)
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
		a.succeeds(t)
		stop()
		if len(sent) != 4 || sent[0].SL != 2 || sent[0].VL != 1 || sent[3].SL != 0 {
			t.Errorf("the write and its ACK crossed as %+v", sent)
		}

		dropped, _ := r.conns(t, cm.Config{SL: new(ib.SL(3))}, cm.Config{})
		a = endOf(dropped)
		check(t, a.qp.SendInline(1, 0, []byte("on VL 15")))
		time.Sleep(time.Minute)
		wantError(t, a.qp.Explain(a.next(t)), uverbs.RetryExceeded)
	})
}

func TestTypeOfServiceMarksPackets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "roce:2")
		client, server := r.conns(t, cm.Config{TOS: 104}, cm.Config{})
		for _, c := range []*cm.Conn{client, server} {
			if got := must(c.QP().Query()); got.Address.TrafficClass != 104 || got.MTU != ib.MTU1024 || c.MTU != ib.MTU1024 {
				t.Errorf("the QP has %+v", got)
			}
		}
	})
}

func TestDialFollowsAMovedGID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "roce:2")
		r.conns(t, cm.Config{}, cm.Config{}) // which keeps the device open, and its old GID in use
		nic := must(f.Host(1).Interface(1))
		nic.SetUp(false)
		check(t, nic.RemoveAddr(r.clientIP))
		nic.SetUp(true)

		_, err := cm.Dial(t.Context(), r.client, r.at(7), r.from(cm.Config{}))
		wantError(t, err, syscall.EADDRNOTAVAIL, r.clientIP.String(), "does not have the address")
		_, err = cm.Dial(t.Context(), r.client, r.at(7), cm.Config{})
		wantError(t, err, syscall.ENETUNREACH, "has an address")

		time.Sleep(100 * time.Millisecond)
		check(t, nic.AddAddr(netip.PrefixFrom(r.clientIP, 24)))
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		if source := client.QP().Source(); source.Index == 3 || source.GID.Addr() != r.clientIP || source.Type != ib.GIDRoCEv2 {
			t.Errorf("the new connection uses %v", source)
		}
		a, b := endOf(client), endOf(server)
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
		a.succeeds(t)
	})
}

func TestDialWithoutSubnetManager(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "pair")
		check(t, f.SetSubnetManager(sim.SubnetManager{Off: true}))
		_, err := cm.Dial(t.Context(), r.client, "host0:7", cm.Config{})
		wantError(t, err, syscall.EHOSTUNREACH, "route resolution", "subnet manager")
	})
}

func TestDialPicksASharedPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulatedWith(t, sim.Config{SubnetManager: sim.SubnetManager{Partitions: []sim.Partition{{Key: 0x7fff}, {Key: 1, Full: []string{"host0", "host1"}}}}})
		if client, server := r.conns(t, cm.Config{}, cm.Config{}); client.PKey != 0x8001 || server.PKey != 0x8001 {
			t.Errorf("the P_Keys are %v and %v", client.PKey, server.PKey)
		}
		dialAndDisconnect(t, r)
	})
}

func TestGroupEndsWhenTheManagerRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "pair")
		e := newEnd(t, r.client, "", uverbs.QPConfig{Type: uverbs.UD, QKey: cm.QKey})
		group := owned(t, must(must(cm.Resolve(t.Context(), r.client, "ff0e::7", cm.Config{Type: uverbs.UD})).Join(t.Context(), e.qp)))
		if got := group.Destination.AH.Address().GID.String(); got != "ff12:6001:ffff::7" {
			t.Errorf("the group is %s", got)
		}
		check(t, f.SetSubnetManager(sim.SubnetManager{}))
		<-group.Done()
		wantError(t, group.Err(), syscall.ENETRESET)
	})
}

func TestDialOwnHost(t *testing.T) {
	onEach(t, fabrics[:2], func(t *testing.T, _ *sim.Fabric, r rig) {
		l := owned(t, must(cm.ListenStream(t.Context(), r.server, ":80", cm.StreamConfig{})))
		for _, address := range []string{"host0:80", ":80", "localhost:80", "[::1]:80"} {
			client := owned(t, must(cm.DialStream(t.Context(), r.server, address, cm.StreamConfig{})))
			must(client.Write([]byte("x")))
			must(owned(t, must(l.Accept())).Read(make([]byte, 1)))
		}
	})
}

func TestListenerOnLocalhostRefusesOtherHosts(t *testing.T) {
	onEach(t, fabrics[:2], func(t *testing.T, _ *sim.Fabric, r rig) {
		l := owned(t, must(cm.ListenStream(t.Context(), r.server, "localhost:80", cm.StreamConfig{})))
		_, err := cm.DialStream(t.Context(), r.client, r.at(80), cm.StreamConfig{})
		wantError(t, err, syscall.ECONNREFUSED)
		for _, address := range []string{"localhost:80", r.at(80)} {
			owned(t, must(cm.DialStream(t.Context(), r.server, address, cm.StreamConfig{})))
			owned(t, must(l.Accept()))
		}
	})
}
