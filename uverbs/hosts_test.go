package uverbs_test

import (
	"errors"
	"io/fs"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// These tests run the driver on the kinds of host that real clusters have.

// exchange has each peer send the other a message.
func exchange(t *testing.T, a, b *simtest.Peer) {
	t.Helper()
	for _, ends := range [][2]*simtest.Peer{{a, b}, {b, a}} {
		from, to := ends[0], ends[1]
		check(t, to.QP.Recv(1, to.MR.Slice(0, 8)))
		check(t, from.QP.Send(2, 0, from.MR.Slice(8, 16)))
		check(t, simtest.Wait(t, from.CQ).Err())
		check(t, simtest.Wait(t, to.CQ).Err())
	}
}

func TestManyQueuesOnUnusualPages(t *testing.T) {
	for _, kind := range []sim.HostKind{{PageSize: 16 << 10}, {PageSize: 64 << 10}, {HighUARs: true}} {
		synctest.Test(t, func(t *testing.T) {
			a, b := simtest.Pair(t, simtest.NewWith(t, sim.Config{Kind: kind}))
			for depth := range 40 { // more QPs than one page has registers
				for _, p := range []*simtest.Peer{a, b} {
					p.CQ = try(p.Device.CreateCQ(uverbs.CQConfig{Depth: 4}))(t)
					check(t, p.CQ.Resize(8+depth))
					p.QP = try(p.PD.CreateQP(uverbs.QPConfig{SendCQ: p.CQ, Sends: 2, Recvs: 2}))(t)
				}
				simtest.Connect(t, a.QP, b.QP, uverbs.ConnectConfig{})
				exchange(t, a, b)
			}
		})
	}
}

func TestContainerUsesItsOwnAddress(t *testing.T) {
	fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.RoCE(2)), Kind: sim.HostKind{Container: true}})
	a, b := simtest.Pair(t, fabric)
	if source := a.QP.Source(); source.GID.Addr() != fabric.Host(0).Addr() || source.Interface != "eth0" {
		t.Errorf("the QP sends from %v, want %v on eth0", source, fabric.Host(0).Addr())
	}
	exchange(t, a, b)

	const nodeIPv4 = 3
	astray := try(a.PD.CreateQP(uverbs.QPConfig{SendCQ: a.CQ, GIDIndex: new(nodeIPv4)}))(t)
	if _, ok := errors.AsType[*uverbs.RouteError](astray.Connect(b.QP.Endpoint(), uverbs.ConnectConfig{})); !ok {
		t.Errorf("the peer was reached from the node's %v", astray.Source())
	}
}

// pasted sends an endpoint through its text form.
func pasted(t *testing.T, e uverbs.Endpoint) (copied uverbs.Endpoint) {
	t.Helper()
	check(t, copied.UnmarshalText([]byte(e.String())))
	return copied
}

func connectByText(t *testing.T, fabric *sim.Fabric) (a, b *simtest.Peer) {
	t.Helper()
	a, b = simtest.NewPeer(t, fabric.Host(0), simtest.PeerConfig{}), simtest.NewPeer(t, fabric.Host(1), simtest.PeerConfig{})
	check(t, a.QP.Connect(pasted(t, b.QP.Endpoint()), uverbs.ConnectConfig{}))
	check(t, b.QP.Connect(pasted(t, a.QP.Endpoint()), uverbs.ConnectConfig{}))
	return a, b
}

func TestPeerOfAVirtualFunctionSendsAGRH(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain, vf := connectByText(t, simtest.NewWith(t, sim.Config{KindOf: map[int]sim.HostKind{1: {VirtualFunction: true}}}))
		exchange(t, plain, vf)

		check(t, errors.Join(plain.QP.Reset(), vf.QP.Reset()))
		unasked := vf.QP.Endpoint()
		unasked.NeedsGRH = false
		check(t, plain.QP.Connect(unasked, uverbs.ConnectConfig{}))
		check(t, vf.QP.Connect(plain.QP.Endpoint(), uverbs.ConnectConfig{}))
		check(t, plain.QP.Write(1, 0, vf.MR.Remote(), plain.MR.Slice(0, 8)))
		if status := simtest.Wait(t, plain.CQ).Status; status != uverbs.RetryExceeded {
			t.Errorf("a write with no GRH ended with %v", status)
		}
	})
}

func TestHostWithIPv4ReachesOneWithout(t *testing.T) {
	fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.RoutedRoCE(1, 1))})
	check(t, must(fabric.Host(1).Interface(1)).RemoveAddr(fabric.Host(1).Addr()))
	a, b := connectByText(t, fabric)
	exchange(t, a, b)
	if source := a.QP.Source(); source.GID.Addr() != netip.MustParseAddr("2001:db8:a00::1") {
		t.Errorf("the QP sends from %v", source)
	}
}

// Linux 5.10 picks a region's page size from its real address, and at most 64 MiB
// for one of these sizes. The made-up address must suit any such page.
func TestMadeUpAddressesKeepTheirStride(t *testing.T) {
	const stride = 64 << 20
	for _, page := range []uint64{4 << 10, 64 << 10} {
		p := simtest.NewPeer(t, simtest.NewWith(t, sim.Config{Kind: sim.HostKind{PageSize: int(page)}}).Host(0), simtest.PeerConfig{})
		memory, seen := make([]byte, 1<<20), map[uint64]bool{}
		for start := 0; start < len(memory); start += 70_001 {
			made := try(p.PD.Register(memory[start:], 0))(t).Remote().Addr
			if want := abi.Address(memory[start:]) % page; made%stride != want || seen[made/stride] {
				t.Errorf("a region is at %#x, want %#x past a new multiple of 64 MiB", made, want)
			}
			seen[made/stride] = true
		}
	}
}

func TestRetriesUnderATimeoutFloor(t *testing.T) {
	for _, c := range []struct {
		config uverbs.ConnectConfig
		sent   int
		took   time.Duration
		told   string
	}{
		{uverbs.ConnectConfig{}, 11, 3758 * time.Millisecond, "for at least 536.871ms (on RoCE an adapter may try for 3.758s)"},
		{uverbs.ConnectConfig{Retries: new(0)}, 8, 2147 * time.Millisecond, "may try for 2.147s"},
		{uverbs.ConnectConfig{Timeout: time.Second, Retries: new(2)}, 8, 4295 * time.Millisecond, "may try for 4.295s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.RoCE(2)), Kind: sim.HostKind{TimeoutFloor: true}})
			a, b := simtest.NewPeer(t, fabric.Host(0), simtest.PeerConfig{}), simtest.NewPeer(t, fabric.Host(1), simtest.PeerConfig{})
			simtest.Connect(t, a.QP, b.QP, c.config)
			dropped, start := try(fabric.Inject(sim.Drop(sim.Packets{Traffic: sim.DataTraffic})))(t), time.Now()
			check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 8)))
			err := a.QP.Explain(simtest.Wait(t, a.CQ))
			if took := time.Since(start).Round(time.Millisecond); took != c.took || dropped.Hits() != c.sent {
				t.Errorf("the request was sent %d times in %v, want %d in %v", dropped.Hits(), took, c.sent, c.took)
			}
			if !errors.Is(err, uverbs.RetryExceeded) || !strings.Contains(err.Error(), c.told) {
				t.Errorf("got %v, want %q in it", err, c.told)
			}
		})
	}
}

func TestADeviceTakesNineUARPagesAtMost(t *testing.T) {
	h := simtest.New(t).Host(0)
	p := simtest.NewPeer(t, h, simtest.PeerConfig{})
	for range 70 {
		try(p.PD.CreateQP(uverbs.QPConfig{SendCQ: p.CQ, Sends: 1, Recvs: 1}))(t)
	}
	if pages := h.Limits().Mappings; pages != 9 {
		t.Errorf("%d pages are mapped, want libmlx5's 9", pages)
	}
}

// pkeyCounter counts the reads of P_Keys, each of which is a firmware command on a real host.
type pkeyCounter struct {
	host.Host
	reads *atomic.Int64
}

type pkeyCountingFS pkeyCounter

func (c pkeyCounter) Sysfs() fs.FS { return pkeyCountingFS(c) }

func (c pkeyCountingFS) Open(name string) (fs.File, error) {
	if strings.Contains(name, "/pkeys/") {
		c.reads.Add(1)
	}
	return c.Host.Sysfs().Open(name)
}

func TestPKeyTableIsSearchedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const table, qps = 128, 10
		partitions := []sim.Partition{{Key: ib.DefaultPKey, Limited: []string{"host0"}, Full: []string{"host1"}}}
		fabric := simtest.NewWith(t, sim.Config{SubnetManager: sim.SubnetManager{Partitions: partitions}})
		counter := pkeyCounter{fabric.Host(0), new(atomic.Int64)}
		limited, full := simtest.NewPeer(t, counter, simtest.PeerConfig{}), simtest.NewPeer(t, fabric.Host(1), simtest.PeerConfig{})
		create := func() *uverbs.QP { return try(limited.PD.CreateQP(uverbs.QPConfig{SendCQ: limited.CQ}))(t) }
		for range qps {
			check(t, create().Connect(full.QP.Endpoint(), uverbs.ConnectConfig{}))
		}
		// One search is for any partition, and one for the partition that both ends agree on.
		if reads := counter.reads.Load(); reads > 2*table {
			t.Errorf("%d QPs read %d slots of a table of %d", qps, reads, table)
		}

		partitions = append(partitions, sim.Partition{Key: 5, Full: []string{"ALL"}})
		check(t, fabric.SetSubnetManager(sim.SubnetManager{Partitions: partitions}))
		if key := create().Endpoint().PKey; key != 0x8005 {
			t.Errorf("after the table changed, a QP took P_Key %v, want the new full membership", key)
		}
	})
}

// managementOnly has the device that a multi-plane ConnectX-8 adds.
type managementOnly struct {
	host.Base
	sys fstest.MapFS
}

func (h managementOnly) Sysfs() fs.FS { return h.sys }

func (managementOnly) Devices() ([]host.Device, error) {
	return []host.Device{{Name: "smi0", Driver: abi.DriverMLX5}}, nil
}

func TestMultiPlaneAdapter(t *testing.T) {
	fabric := simtest.NewWith(t, sim.Config{Kind: sim.HostKind{MultiPlane: true}})
	devices := try(uverbs.Devices(fabric.Host(0)))(t)
	if len(devices) != 2 || devices[0].Err != nil || !errors.Is(devices[1].Err, errors.ErrUnsupported) {
		t.Errorf("got %+v, want a usable device and one for management", devices)
	}
	a, b := simtest.Pair(t, fabric)
	exchange(t, a, b)
}

func TestDeviceWithoutAVerbsNode(t *testing.T) {
	for want, sys := range map[string]fstest.MapFS{
		"serves only management":    {"class/infiniband_verbs/abi_version": {}},
		"load the ib_uverbs module": {},
	} {
		h := managementOnly{sys: sys}
		_, byDefault := uverbs.Open(h, "")
		_, byName := uverbs.Open(h, "smi0")
		for _, err := range []error{try(uverbs.Devices(h))(t)[0].Err, byDefault, byName} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q in it", err, want)
			}
		}
	}
}
