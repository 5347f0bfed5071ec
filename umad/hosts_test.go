package umad_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// spy is a host that notes the files that are read and opened, and the GID of each MAD that the kernel takes.
type spy struct {
	host.Host
	reads  int
	opened []string
	gids   []ib.GID
}

type (
	spyFS   struct{ *spy }
	spyFile struct {
		host.File
		spy *spy
	}
)

func (s *spy) Sysfs() fs.FS { return spyFS{s} }

func (s spyFS) Open(name string) (fs.File, error) {
	s.reads++
	return s.Host.Sysfs().Open(name)
}

func (s *spy) Open(path string) (host.File, error) {
	s.opened = append(s.opened, strings.TrimPrefix(path, "/dev/infiniband/"))
	file, err := s.Host.Open(path)
	if err != nil {
		return nil, err
	}
	return spyFile{file, s}, nil
}

func (f spyFile) Write(packet []byte, lent ...[]byte) (int, error) {
	n, err := f.File.Write(packet, lent...)
	if err == nil {
		f.spy.gids = append(f.spy.gids, abi.Decode[abi.MADHdr](packet).GID)
	}
	return n, err
}

func TestAVirtualFunctionAsksWithAGRH(t *testing.T) {
	fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.FatTree(4)), Kind: sim.HostKind{VirtualFunction: true}})
	watched := &spy{Host: fabric.Host(0)}
	port, peer := open(t, watched, umad.Config{}), must(open(t, fabric.Host(9), umad.Config{}).Status())
	if nodes, err := sa.Table(t.Context(), &sa.Client{Port: port}, mad.NodeRecord{}); len(nodes) != 36 { // which takes RMPP
		t.Fatalf("the SA lists %d nodes, %v", len(nodes), err)
	}
	for range 2 {
		if err := port.Get(t.Context(), umad.Target{LID: peer.LID}, new(mad.PortCounters), 0); err != nil {
			t.Fatal(err)
		}
	}
	// The second request to the SA is for the peer's GID, and is made once.
	if got, want := fmt.Sprint(watched.gids), fmt.Sprintf("[fe80::200:0:0:2 fe80::200:0:0:2 %v %[1]v]", peer.GID); got != want {
		t.Errorf("the MADs went to %s, want %s", got, want)
	}
	err := port.Get(t.Context(), umad.Target{}, new(mad.NodeInfo), 0)
	if !errors.Is(err, errors.ErrUnsupported) || !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "virtual function") {
		t.Errorf("an SMP gives %v", err)
	}
}

func TestAgentsOfVirtualFunctions(t *testing.T) {
	checkAgents(t, func(t *testing.T, config umad.Config) (client, server *umad.Port, to umad.Address) {
		fabric := simtest.NewWith(t, sim.Config{Kind: sim.HostKind{VirtualFunction: true}})
		client, server = open(t, fabric.Host(0), config), open(t, fabric.Host(1), config)
		status := must(server.Status())
		return client, server, umad.Address{LID: status.LID, GID: status.GID}
	})
}

func TestAVirtualFunctionMissesABareMAD(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, sim.Config{KindOf: map[int]sim.HostKind{1: {VirtualFunction: true}}})
		client, server := open(t, fabric.Host(0), umad.Config{}), open(t, fabric.Host(1), umad.Config{})
		to := umad.Address{LID: must(server.Status()).LID}
		if _, err := must(client.Register(vendorClient)).Do(t.Context(), to, vendorRequest(mad.Get, 0, nil)); !errors.Is(err, umad.ErrTimeout) {
			t.Errorf("a MAD without a GRH gives %v", err)
		}
		if err := client.Get(t.Context(), umad.Target{LID: to.LID}, new(mad.PortCounters), 0); err != nil {
			t.Errorf("the physical port's counters give %v", err)
		}
	})
}

func TestOpenPairsTheDevicesOfAMultiPlaneAdapter(t *testing.T) {
	const up, down = " InfiniBand 4: ACTIVE", " InfiniBand 1: DOWN"
	ports := []string{"mlx5_0 1" + up, "mlx5_1 1" + up, "smi0 1" + up, "smi0 2" + up, "smi1 1" + down, "smi1 2" + up, "smi1 3" + up}
	h := listed(ports...)
	for i, guid := range []int{7, 8, 8, 8, 7, 7, 7} { // smi1 belongs to mlx5_0
		words, mask := strings.Fields(ports[i]), "0xa7508048"
		if i < 2 {
			mask = "0xa751ec48"
		}
		dir := "class/infiniband/" + words[0] + "/ports/" + words[1]
		h.files[dir+"/gids/0"] = &fstest.MapFile{Data: fmt.Appendf(nil, "fe80:0000:0000:0000:0000:0000:0000:%04x\n", guid)}
		h.files[dir+"/cap_mask"] = &fstest.MapFile{Data: []byte(mask + "\n")}
	}
	for config, want := range map[umad.Config]string{
		{}:                        "mlx5_0 port 1 leaves by 2 [umad5 umad0 issm5]",
		{Device: "mlx5_1"}:        "mlx5_1 port 1 leaves by 1 [umad2 umad1 issm2]",
		{Device: "smi0"}:          "smi0 port 1 leaves by 1 [umad2 umad1 issm2]",
		{Device: "smi1", Port: 3}: "smi1 port 3 leaves by 3 [umad6 umad0 issm6]",
	} {
		watched := &spy{Host: h}
		port := open(t, watched, config)
		_, _ = port.Register(umad.AgentConfig{Class: mad.ClassDirected}) // the listing has no nodes to open
		_, _ = port.Register(umad.AgentConfig{Class: mad.ClassSA})
		_, _ = port.ClaimSM()
		if got := fmt.Sprint(port, " leaves by ", port.Number(), " ", watched.opened); got != want {
			t.Errorf("%+v: got %s, want %s", config, got, want)
		}
	}
}

func TestEachDeviceOfAMultiPlaneAdapterHasOneQP(t *testing.T) {
	h := simtest.NewWith(t, sim.Config{Kind: sim.HostKind{MultiPlane: true}}).Host(0)
	for qpn, node := range []string{"umad0", "umad1"} { // mlx5_0 lacks QP 0, and smi0 QP 1
		file := must(h.Open("/dev/infiniband/" + node))
		if err := file.Ioctl(abi.MADRegisterAgent2, abi.Bytes(&abi.MADRegReq2{QPN: uint32(qpn)})); !errors.Is(err, syscall.EPROTONOSUPPORT) {
			t.Errorf("QP %d of %s gives %v", qpn, node, err)
		}
		file.Close()
	}
	if _, err := h.Open("/dev/infiniband/issm0"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("issm0 gives %v", err)
	}
	if devices := must(h.Devices()); len(devices) != 2 || devices[1].Name != "smi0" || devices[1].Node != "" {
		t.Errorf("the devices are %+v", devices)
	}
}

func TestOpenTakesTheSelectedAdapter(t *testing.T) {
	graph, _, err := topo.Load("rail:2x4")
	if err != nil {
		t.Fatal(err)
	}
	fabric := simtest.NewWith(t, sim.Config{Topology: graph, Kind: sim.HostKind{MultiPlane: true}})
	selected := fabric.Host(0).Adapters()[2]
	var info mad.NodeInfo
	if port := open(t, selected, umad.Config{}); port.Get(t.Context(), umad.Target{}, &info, 0) != nil || port.Device() != "mlx5_2" || info.NodeGUID != selected.Node().GUID {
		t.Errorf("the default is %v, whose SMPs reach %v", port, info.NodeGUID)
	}
}

func TestSAQueriesSpareSysfsAndFollowTheManager(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.Star(3))})
		watched := &spy{Host: fabric.Host(0)}
		client := &sa.Client{Port: open(t, watched, umad.Config{})}
		ask := func() time.Duration {
			start := time.Now()
			must(client.Path(t.Context(), mad.PathRecord{DLID: 1}))
			must(sa.Table(t.Context(), client, mad.NodeRecord{}))
			return time.Since(start)
		}
		move := func(to string) {
			if err := fabric.SetSubnetManager(sim.SubnetManager{Node: to}); err != nil {
				t.Fatal(err)
			}
		}
		ask()
		before := watched.reads
		for range 50 {
			ask()
		}
		if watched.reads != before {
			t.Errorf("100 queries read %d files of sysfs", watched.reads-before)
		}
		move("host1")
		ask()
		move("host2")
		must(sa.Table(t.Context(), client, mad.NodeRecord{})) // which the old manager's host ignores
		move("host1")
		time.Sleep(time.Second)
		if took := ask(); took > time.Millisecond {
			t.Errorf("a second after the manager moved, a query takes %v", took)
		}
	})
}

func TestARemovedAdapterIsNamedOnce(t *testing.T) {
	fabric := simtest.New(t)
	port := open(t, fabric.Host(0), umad.Config{})
	get := func(lid ib.LID) error { return port.Get(t.Context(), umad.Target{LID: lid}, new(mad.NodeInfo), 0) }
	if err := get(1); err != nil {
		t.Fatal(err)
	}
	simtest.Inject(t, fabric, sim.RemoveDevice(fabric.Host(0)))
	batch := umad.Batch{Port: port}
	batch.Get(umad.Target{LID: 1}, new(mad.NodeInfo), 0, func(error) { t.Error("the batch blames the node") })
	_, status := port.Status()
	for _, err := range []error{get(1), get(0), batch.Run(t.Context()), status} { // the second needs a new agent
		if !errors.Is(err, umad.ErrDeviceFailed) || strings.Count(err.Error(), "mlx5_0 port 1 has failed or was removed") != 1 {
			t.Errorf("got %v", err)
		}
	}
}

func TestARedirectionIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.Star(3))})
		client, first, second := open(t, fabric.Host(0), umad.Config{}), open(t, fabric.Host(1), umad.Config{}), open(t, fabric.Host(2), umad.Config{})
		redirect := func(from, to *umad.Port) {
			server, there := must(from.Register(vendorServer)), mad.ClassPortInfo{RedirectLID: must(to.Status()).LID, RedirectQP: 1}
			go func() {
				for m, sender, err := server.Receive(t.Context()); err == nil; m, sender, err = server.Receive(t.Context()) {
					m.Answer(mad.StatusRedirect)
					there.Encode(m.Data())
					_ = server.Send(sender, m) // the client would time out
				}
			}()
		}
		agent, to := must(client.Register(vendorClient)), umad.Address{LID: must(first.Status()).LID}
		redirect(first, second)
		// Nobody serves the class there, so the second host's kernel answers.
		if _, err := agent.Do(t.Context(), to, vendorRequest(mad.Get, 0, nil)); !errors.Is(err, mad.StatusUnsupportedAttribute) {
			t.Errorf("one redirection gives %v", err)
		}
		redirect(second, first)
		if _, err := agent.Do(t.Context(), to, vendorRequest(mad.Get, 0, nil)); !errors.Is(err, mad.StatusRedirect) {
			t.Errorf("a circle of them gives %v", err)
		}
	})
}

func TestALongMessageOverIPv4IsRefused(t *testing.T) {
	agent := must(open(t, simtest.New(t).Host(0), umad.Config{}).Register(vendorClient))
	to := umad.Address{GID: must(ib.ParseGID("::ffff:192.0.2.1"))}
	if err := agent.Send(to, vendorRequest(mad.Get, 0, make([]byte, 1000))); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
