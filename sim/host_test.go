package sim_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestHostsHaveNamesOfTheirOwn(t *testing.T) {
	graph := got(topo.Star(5))
	for i, description := range []string{"node7 mlx5_0", "NODE7 mlx5_0", "", "\x1b[2J", "host2"} {
		graph.Nodes[i].Description = description
	}
	f := simtest.NewWith(t, sim.Config{Topology: graph})
	for i, want := range []string{"node7", "host1", "host3", "host4", "host2"} {
		h := f.Host(i)
		if h.Name() != want || got(f.Host(0).LookupIP(t.Context(), strings.ToUpper(want)))[0] != h.Addr() {
			t.Errorf("host %d is %q at %v, want %q", i, h.Name(), h.Addr(), want)
		}
		for _, name := range []string{want, h.Addr().String(), graph.Nodes[i].GUID.String()} {
			if got(f.FindHost(name)) != h {
				t.Errorf("%q finds another host than %d", name, i)
			}
		}
	}
	for name, want := range map[string]string{"switch0": "is a switch, not a host", "nobody": `"nobody"`} {
		if _, err := f.FindHost(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("finding %q: %v", name, err)
		}
	}
}

func TestBadConfigs(t *testing.T) {
	var switchOnly topo.Graph
	switchOnly.AddNode(ib.Switch, 1, "alone", 8)
	for want, config := range map[string]sim.Config{
		"no adapter":             {Topology: &switchOnly},
		"Limits.QPs is -1":       {Limits: sim.Limits{QPs: -1}},
		"from 1 to 4194303":      {Limits: sim.Limits{CQEs: 1 << 22}},
		"Limits.MRs is 16777216": {Limits: sim.Limits{MRs: 1 << 24}},
	} {
		if _, err := sim.New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	f := simtest.NewWith(t, sim.Config{Limits: sim.Limits{Memlock: 1 << 20, MRs: 2, CQs: 3, CQEs: 3000, QPs: 4}})
	p := newPeer(t, f.Host(0), uverbs.QPConfig{}, 8)
	if a := p.dev.Attrs(); a.MaxMR != 2 || a.MaxCQ != 3 || a.MaxCQE != 2047 || a.MaxQP != 4 {
		t.Errorf("the device advertises %+v", a)
	}
	var memlock *uverbs.MemlockError
	if _, err := p.pd.Register(make([]byte, 1<<20), 0); !errors.As(err, &memlock) || memlock.Pinned == 0 {
		t.Errorf("registering the whole memlock limit: %v", err)
	}
	got(p.pd.Register(p.buf, 0))
	if _, err := p.pd.Register(p.buf, 0); !errors.Is(err, syscall.ENOMEM) {
		t.Errorf("a third region: %v", err)
	}
	check(t, p.dev.Close())
	if left := f.Host(0).Limits(); left.Pinned != 0 || left.Mappings != 0 {
		t.Errorf("after Close: %+v", left)
	}
}

func TestCloseWakesWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		p, listener := newPeer(t, f.Host(0), uverbs.QPConfig{}, 8), got(f.Host(0).Listen(t.Context(), ":1"))
		failures := make(chan error)
		go func() { _, err := p.cq.Wait(context.Background(), make([]uverbs.Completion, 1)); failures <- err }()
		go func() { _, err := listener.Accept(); failures <- err }()
		synctest.Wait()
		check(t, f.Close())
		for range 2 {
			if err := <-failures; !errors.Is(err, fs.ErrClosed) && !errors.Is(err, net.ErrClosed) {
				t.Errorf("a waiter got %v", err)
			}
		}
		if _, err := uverbs.Open(f.Host(1), "mlx5_0"); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("opening a device after Close: %v", err)
		}
	})
}

func sideChannel(t *testing.T, f *sim.Fabric) (client, server net.Conn) {
	listener := got(f.Host(1).Listen(t.Context(), ":0"))
	defer listener.Close()
	return got(f.Host(0).Dial(t.Context(), listener.Addr().String())), got(listener.Accept())
}

func TestSideChannelIsAConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		f := got(sim.New(sim.Config{}))
		client, server := sideChannel(t, f)
		return client, server, func() { f.Close() }, nil
	})
}

func TestSideChannelInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		client, server := sideChannel(t, f)
		got(client.Write([]byte("both write")))
		got(server.Write([]byte("before they read")))
		start := time.Now()
		check(t, server.SetDeadline(start.Add(time.Hour)))
		if data, err := io.ReadAll(server); string(data) != "both write" || !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(start) != time.Hour {
			t.Errorf("read %q, %v after %v", data, err, time.Since(start))
		}

		got(f.Host(0).Listen(t.Context(), "localhost:80"))
		got(f.Host(1).Dial(t.Context(), "host0:80"))
		dial := func(address string) error { _, err := f.Host(1).Dial(t.Context(), address); return err }
		listen := func(address string) error { _, err := f.Host(0).Listen(t.Context(), address); return err }
		for want, err := range map[error]error{
			syscall.ECONNREFUSED: dial("localhost:80"), syscall.EHOSTUNREACH: dial("10.9.9.9:80"),
			syscall.EADDRINUSE: listen(":80"), syscall.EADDRNOTAVAIL: listen("host1:81"),
		} {
			if !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		if dns := new(net.DNSError); !errors.As(dial("nobody:80"), &dns) || !dns.IsNotFound {
			t.Errorf("dialling an unknown name: %v", dial("nobody:80"))
		}
	})
}
