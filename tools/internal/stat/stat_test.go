package stat_test

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/stat"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func TestFormat(t *testing.T) {
	const want = `1 HCA found:
	hca_id=mlx5_0
	pci_location=0000:18:00.0
	pci_path=pci0000:17/0000:17:02.0/0000:18:00.0
	numa_node=0
	vendor_id=0x02c9
	vendor_part_id=0x101b
	hw_ver=0x0
	fw_ver=20.39.1002
	PSID=DOORBELL_SIM
	num_phys_ports=1
		port=1
		port_state=PORT_ACTIVE
		phys_state=LinkUp
		link_layer=InfiniBand
		rate=100 Gb/sec (4X EDR)
		sm_lid=0x0001
		port_lid=0x0002
		port_lmc=0x0
		max_mtu=4096
		active_mtu=4096
		GID[ 0]= fe80::200:1:0:1 (IB)

`
	if got := (clitest.Process{Name: "vstat"}).Run(t, stat.Command(), "--sim").OK(); got != want {
		t.Errorf("printed:\n%s", got)
	}
	clitest.Run(t, stat.Command(), "--sim", "--no-sm").Prints("port_state=PORT_INITIALIZE")
	clitest.Run(t, stat.Command(), "--topology", "roce:2").Prints("link_layer=Ethernet", "GID[ 3]= ::ffff:10.0.0.1 (RoCE v2, ")
}

type document struct{ Adapters []map[string]any }

func firstPort(adapter map[string]any) map[string]any {
	return adapter["ports"].([]any)[0].(map[string]any)
}

func TestVerboseShowsAllThatJSONHas(t *testing.T) {
	var doc document
	clitest.Run(t, stat.Command(), "--sim", "--json").JSON(&doc)
	verbose := clitest.Run(t, stat.Command(), "--sim", "-V")
	verbose.Prints("\tmax_num_qp=0x20000 (", "\tnode_guid=02:00:00:01:00:00:00:00\n", "\tresource[qp]=0\n", "\t\tcounter[out_of_buffer]=0\n")
	for _, values := range []map[string]any{doc.Adapters[0], firstPort(doc.Adapters[0])} {
		for name, value := range values {
			switch value.(type) {
			case string, float64:
				verbose.Prints("\t" + name + "=")
			}
		}
	}
	if got := firstPort(doc.Adapters[0])["port_lid"]; got != 2.0 {
		t.Errorf("port_lid = %#v, want the number 2", got)
	}
}

func TestNoDevice(t *testing.T) {
	none := clitest.Run(t, stat.Command())
	none.Prints("0 HCA found:")
	none.Fails(0, "--sim")
	clitest.Run(t, stat.Command(), "--json").Prints(`"adapters": []`)
	clitest.Run(t, stat.Command(), "--sim", "-d", "mlx5_1").Fails(1, `"mlx5_1"`, "there are mlx5_0")
	clitest.Run(t, stat.Command(), "-d", "mlx5_1").Fails(1, "the host has none")
}

// zoo is a simulated host with odd devices ahead of its own.
type zoo struct{ host.Host }

func (z zoo) Devices() ([]host.Device, error) {
	own, err := z.Host.Devices()
	return append([]host.Device{
		{Name: "absent0", Node: "/dev/infiniband/uverbs7", Driver: abi.DriverMLX5, DriverABI: 1},
		{Name: "denied0", Node: "/dev/infiniband/uverbs8", Driver: abi.DriverMLX5, DriverABI: 1},
		{Name: "irdma0", Node: "/dev/infiniband/uverbs9", Driver: abi.DriverIrdma, DriverABI: 5},
		{Name: "future0", Node: own[0].Node, Driver: abi.DriverMLX5, DriverABI: 9},
	}, own...), err
}

func (z zoo) Open(path string) (host.File, error) {
	switch path {
	case "/dev/infiniband/uverbs8":
		return nil, &fs.PathError{Op: "open", Path: path, Err: syscall.EACCES}
	case "/dev/infiniband/uverbs9":
		return host.BaseFile{}, nil
	}
	return z.Host.Open(path)
}

func (z zoo) Sysfs() fs.FS {
	odd := fstest.MapFS{}
	for name, text := range map[string]string{
		"absent0/fw_ver": "28.1.2", "absent0/node_desc": "evil\x1b[2J\n\thca_id=forged", "absent0/hw_rev": "a1",
		"absent0/ports/1/state": "4: ACTIVE", "absent0/ports/1/rate": "800 Gb/sec (4X XDR)", "absent0/ports/1/lid": "0x2a",
		"absent0/ports/2/state": "1: DOWN",
		"irdma0/ports/1/lid":    "N/A (no PMA)", "irdma0/ports/1/link_layer": "Ethernet",
		"irdma0/ports/1/gids/0":            "0000:0000:0000:0000:0000:0000:0000:0000",
		"irdma0/ports/1/gids/1":            "0000:0000:0000:0000:0000:ffff:0a00:0007",
		"irdma0/ports/1/gid_attrs/types/1": "RoCE v2", "irdma0/ports/1/gid_attrs/ndevs/1": "ens1",
	} {
		odd["class/infiniband/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	odd["class/infiniband/irdma0/device"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../0000:3b:00.1")}
	return overlay{odd, z.Host.Sysfs()}
}

// overlay has its own files, but for those of the simulated adapter.
type overlay struct {
	odd fstest.MapFS
	sim fs.FS
}

func (o overlay) holder(name string) fs.FS {
	if strings.Contains(name, "mlx5_0") || strings.HasPrefix(name, "bus/pci/") {
		return o.sim
	}
	return o.odd
}

func (o overlay) Open(name string) (fs.File, error)      { return o.holder(name).Open(name) }
func (o overlay) ReadLink(name string) (string, error)   { return fs.ReadLink(o.holder(name), name) }
func (o overlay) Lstat(name string) (fs.FileInfo, error) { return fs.Lstat(o.holder(name), name) }

func TestOddDevicesSpoilNothing(t *testing.T) {
	h := simtest.New(t).Host(0)
	process := clitest.Process{Local: zoo{h}}
	healthy := clitest.Process{Local: h}.Run(t, stat.Command(), "-v").OK()
	process.Run(t, stat.Command(), "-v").Prints("5 HCA found:", strings.TrimPrefix(healthy, "1 HCA found:\n"),
		"hw_ver=0xa1", "rate=800 Gb/sec (4X XDR)", "port_lid=0x002a", "port=2\n\t\tport_state=PORT_DOWN", `evil\x1b[2J\n\thca_id=forged`,
		"pci_location=0000:3b:00.1", "link_layer=Ethernet\n\t\tGID[ 1]= ::ffff:10.0.0.7 (RoCE v2, ens1)\n")

	var doc document
	process.Run(t, stat.Command(), "--json").JSON(&doc)
	for i, reason := range []string{"--device /dev/infiniband/uverbs7", "permission denied", "its driver is irdma", "ABI version 9, and we know version 1"} {
		if problem, _ := doc.Adapters[i]["problem"].(string); !strings.Contains(problem, reason) {
			t.Errorf("%s: the problem is %q, want %q", doc.Adapters[i]["hca_id"], problem, reason)
		}
	}
	if lid, present := firstPort(doc.Adapters[2])["port_lid"]; present {
		t.Errorf("a LID that cannot be read is %v, want it absent", lid)
	}

	dev, err := uverbs.Open(zoo{h}, "")
	if err != nil || dev.Name() != "mlx5_0" || dev.Close() != nil {
		t.Errorf("the default device is not the usable one: %v", err)
	}
}

// nodeless has a device that only sysfs knows, as ConnectX-8's management device is.
type nodeless struct{ zoo }

func (nodeless) Devices() ([]host.Device, error) {
	return []host.Device{{Name: "absent0", Driver: abi.DriverMLX5}}, nil
}

func TestDeviceWithNoNode(t *testing.T) {
	process := clitest.Process{Local: nodeless{zoo{simtest.New(t).Host(0)}}}
	for _, args := range [][]string{nil, {"-d", "absent0"}} {
		r := process.Run(t, stat.Command(), args...)
		r.Prints("1 HCA found", "no uverbs node", "fw_ver=28.1.2", "num_phys_ports=2", "port_state=PORT_ACTIVE", "port_lid=0x002a")
		if strings.Contains(r.Stdout, "ABI") || strings.Contains(r.Stdout, "open:") || strings.Count(r.Stdout, "problem=") != 1 {
			t.Errorf("printed:\n%s", r.Stdout)
		}
	}
}

// xdr is a host whose ports report a speed that only active_speed_ex can hold.
type xdr struct{ host.Host }

type xdrFile struct{ host.File }

func (x xdr) Open(path string) (host.File, error) {
	f, err := x.Host.Open(path)
	return xdrFile{f}, err
}

func (f xdrFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	err := f.File.Ioctl(request, arg, lent...)
	if header := abi.Decode[abi.IoctlHdr](arg); header.ObjectID == abi.ObjectDevice && header.MethodID == abi.MethodQueryPort {
		response := lent[len(lent)-1]
		binary.NativeEndian.PutUint32(response[len(response)-4:], 256)
	}
	return err
}

func TestExtendedSpeed(t *testing.T) {
	clitest.Process{Local: xdr{simtest.New(t).Host(0)}}.Run(t, stat.Command()).Prints("rate=800 Gb/sec (4X XDR)")
}

func TestResetViolations(t *testing.T) {
	h := simtest.New(t).Host(0)
	if err := violateQKey(t, h); err != nil {
		t.Fatal(err)
	}
	process := clitest.Process{Local: h}
	process.Run(t, stat.Command(), "-v", "--reset-violations").Prints("qkey_viol_counter=0x1 ")
	process.Run(t, stat.Command(), "-v").Prints("qkey_viol_counter=0x0 ")
	clitest.Run(t, stat.Command(), "--topology", "roce:2", "--reset-violations").Fails(1, "only InfiniBand")
}

// violateQKey has a QP send itself a datagram with a wrong key, and then one with the right key.
func violateQKey(t *testing.T, h host.Host) error {
	dev := must(uverbs.Open(h, ""))
	defer dev.Close()
	pd, cq := must(dev.AllocPD()), must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: cq}))
	mr := must(pd.Register(make([]byte, uverbs.GRHSize), uverbs.LocalWrite))
	right := must(qp.Destination(qp.Endpoint(), uverbs.ConnectConfig{}))
	wrong := right
	wrong.QKey++
	posting := errors.Join(qp.Recv(1, mr.Slice(0, uverbs.GRHSize)), qp.SendTo(2, uverbs.Unsignaled, wrong), qp.SendTo(3, uverbs.Unsignaled, right))
	_, err := cq.Wait(t.Context(), make([]uverbs.Completion, 1))
	return errors.Join(posting, err)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
