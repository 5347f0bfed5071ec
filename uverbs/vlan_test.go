package uverbs_test

import (
	"bytes"
	"io/fs"
	"net/netip"
	"testing"
	"testing/fstest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The simulator has no VLANs, so the GID of one address is shown as a second
// copy of the link-local one, on another interface.
var standIn, shared = netip.MustParseAddr("fe80::77"), netip.MustParseAddr("fe80::ff:fe00:1")

type vlanHost struct{ host.Host }

func (vlanHost) Sysfs() fs.FS {
	const port = "class/infiniband/mlx5_0/ports/1/"
	return fstest.MapFS{
		port + "pkeys/0":           {Data: []byte("0xffff\n")},
		port + "gid_attrs/ndevs/1": {Data: []byte("eth0\n")},
		port + "gid_attrs/ndevs/7": {Data: []byte("eth0.7\n")},
	}
}

func (h vlanHost) Open(path string) (host.File, error) {
	f, err := h.Host.Open(path)
	return vlanFile{f}, err
}

type vlanFile struct{ host.File }

func (f vlanFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	err := f.File.Ioctl(request, arg, lent...)
	for _, b := range lent {
		if at := bytes.LastIndex(b, standIn.AsSlice()); at >= 0 {
			copy(b[at:], shared.AsSlice())
		}
	}
	return err
}

func TestQPStaysOnItsVLAN(t *testing.T) {
	fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.RoCE(2))})
	check(t, must(fabric.Host(0).Interface(1)).AddAddr(netip.PrefixFrom(standIn, 64)))
	dev := must(uverbs.Open(vlanHost{fabric.Host(0)}, ""))
	defer dev.Close()
	qp := must(must(dev.AllocPD()).CreateQP(uverbs.QPConfig{SendCQ: must(dev.CreateCQ(uverbs.CQConfig{})), GIDIndex: new(7)}))
	check(t, qp.Connect(uverbs.Endpoint{GID: must(ib.ParseGID("fe80::ff:fe00:2")), QPN: 0x123}, uverbs.ConnectConfig{}))
	want := uverbs.GIDEntry{Port: 1, Index: 7, GID: ib.GIDFromAddr(shared), Type: ib.GIDRoCEv2, Interface: "eth0.7"}
	if source := qp.Source(); source != want {
		t.Errorf("the QP sends from %v, want %v", source, want)
	}
}
