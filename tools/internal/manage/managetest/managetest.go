// Package managetest gives the management commands' tests a fabric, and ways
// to make it misbehave.
package managetest

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Reference returns the path of the fabric that OpenSM was recorded on: host1
// to host3 on ports 1 to 3 of leaf1, host4 to host6 and host3's second port on
// ports 1 to 4 of leaf2, and spine1 and spine2 on ports 7 and 8 of both.
func Reference() string {
	return filepath.Join(root, "umad/topo/testdata/reference.topo")
}

// root is the module's folder. A test starts in its package's folder, which is below it.
var root = func() string {
	folder, _ := os.Getwd()
	for ; folder != filepath.Dir(folder); folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "go.mod")); err == nil {
			break
		}
	}
	return folder
}()

// Topology returns the --topology flag for a file with this text.
func Topology(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "fabric")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--topology=" + path
}

// FDR10 is hosts a and b on one switch, in a format that names no vendor.
const FDR10 = `CA 1 1 0x10 4x FDR10 - SW 3 1 0x30 ( 'a' - 'hub' )
CA 2 1 0x20 4x FDR10 - SW 3 2 0x30 ( 'b' - 'hub' )
`

// Fabric is the [Reference] fabric, with a management port on host1.
type Fabric struct {
	*sim.Fabric
	Port *umad.Port

	t *testing.T
}

// New builds a Fabric that lasts until the test ends.
func New(t *testing.T, manager sim.SubnetManager) *Fabric {
	t.Helper()
	g, _, err := topo.Load(Reference())
	if err != nil {
		t.Fatal(err)
	}
	f := &Fabric{Fabric: simtest.NewWith(t, sim.Config{Topology: g, SubnetManager: manager}), t: t}
	if f.Port, err = umad.Open(f.Host(0), umad.Config{}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Port.Close() })
	return f
}

// The directed routes from host1.
var (
	Leaf1  = umad.Target{Route: mad.Route{1}}
	Host2  = umad.Target{Route: mad.Route{1, 2}}
	Spine1 = umad.Target{Route: mad.Route{1, 7}}
	Spine2 = umad.Target{Route: mad.Route{1, 8}}
	Host4  = umad.Target{Route: mad.Route{1, 7, 2, 1}}
)

// LID returns the LID of the node at a target.
func (f *Fabric) LID(of umad.Target) ib.LID {
	f.t.Helper()
	var info mad.PortInfo
	if err := f.Port.Get(f.t.Context(), of, &info, 0); err != nil {
		f.t.Fatal(err)
	}
	return info.LID
}

// Alter reads an attribute into a, calls change and writes it back, behind the
// subnet manager's back.
func (f *Fabric) Alter(node umad.Target, a mad.Attribute, modifier uint32, change func()) {
	f.t.Helper()
	err := f.Port.Get(f.t.Context(), node, a, modifier)
	change()
	if err == nil {
		err = f.Port.Set(f.t.Context(), node, a, modifier)
	}
	if err != nil {
		f.t.Fatal(err)
	}
}

// Tamper returns host1, where each answer first passes through change. That may
// edit it, cut it short, or return nil to have the request time out.
func (f *Fabric) Tamper(change func(answer mad.Message) mad.Message) host.Host {
	return tamperedHost{f.Host(0), change}
}

type tamperedHost struct {
	host.Host
	change func(mad.Message) mad.Message
}

func (h tamperedHost) Open(path string) (host.File, error) {
	file, err := h.Host.Open(path)
	if err != nil {
		return nil, err
	}
	return tamperedFile{file, h.change}, nil
}

type tamperedFile struct {
	host.File
	change func(mad.Message) mad.Message
}

func (f tamperedFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	header, size := abi.Decode[abi.MADHdr](p), abi.Size[abi.MADHdr]()
	if err != nil || header.Status != 0 {
		return n, err
	}
	if answer := f.change(p[size:n]); answer != nil {
		return size + len(answer), nil
	}
	header.Status = abi.ErrnoNumber(syscall.ETIMEDOUT)
	copy(p, abi.Bytes(&header))
	return size + mad.HeaderSize, nil
}

// Edit changes the attribute in an answer, if that holds a T.
func Edit[T any, P interface {
	*T
	mad.Attribute
}](answer mad.Message, change func(P)) {
	a := P(new(T))
	if mad.LayoutOf(answer.Class(), answer.AttributeID()) == a.Layout() && a.Decode(answer.Data()) == nil {
		change(a)
		a.Encode(answer.Data())
	}
}
