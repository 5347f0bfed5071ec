package madfile

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/sim/internal/subnet"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// program has umad0 of a host open.
type program struct {
	*testing.T
	kernel.File
	kernel kernel.Kernel
	device *Device
	port   *fabric.Port
}

func onHost(t *testing.T, test func(p *program)) {
	synctest.Test(t, func(t *testing.T) {
		f := fabric.New(clock.New(1))
		f.Clock.Lock()
		defer f.Clock.Unlock()
		defer f.Clock.Close()
		p := &program{T: t}
		p.want(subnet.Build(f, topo.Pair()), nil)
		_, err := subnet.Manage(subnet.Homes(f)[0], sm.Config{})
		p.want(err, nil)
		p.port = f.Nodes[0].Port(1)
		p.device = Add(&p.kernel, 0, "mlx5_0", p.port)
		p.File, err = p.kernel.Open(nil, "/dev/infiniband/umad0")
		p.want(err, nil)
		test(p)
	})
}

func (p *program) want(got, want error) {
	p.Helper()
	if !errors.Is(got, want) {
		p.Fatalf("got %v, want %v", got, want)
	}
}

func (p *program) settle() { p.port.Node.Fabric.Clock.Settle(func() bool { return false }) }

func lend(b []byte) (kernel.Call, memory.Address) {
	return kernel.Call{Memory: memory.Lent{b}}, memory.AddressOf(b)
}

func (p *program) ioctl(request uint32, arg []byte) error {
	call, address := lend(arg)
	return p.Ioctl(call, request, address)
}

func (p *program) register(r abi.MADRegReq2) error {
	return p.ioctl(abi.MADRegisterAgent2, abi.Bytes(&r))
}

func (p *program) write(h abi.MADHdr, headerSize int, to ib.LID, m mad.Message) error {
	h.LID.Set(uint16(to))
	h.QPN.Set(uint32(m.Class().QPN()))
	b := slices.Concat(abi.Bytes(&h)[:headerSize], m)
	call, address := lend(b)
	_, err := p.Write(call, address, len(b))
	return err
}

func (p *program) read(size int) (abi.MADHdr, []byte, error) {
	b := make([]byte, size)
	call, address := lend(b)
	n, err := p.Read(call, address, size)
	return abi.Decode[abi.MADHdr](b), b[:n], err
}

func TestRegistration(t *testing.T) {
	onHost(t, func(p *program) {
		get := [2]uint64{1 << mad.Get}
		for _, bad := range []abi.MADRegReq2{
			{QPN: 2},
			{RMPPVersion: 2},
			{Flags: abi.MADUserRMPP},
			{QPN: 0, MgmtClass: 3},
			{QPN: 1, MgmtClass: 0x81},
			{QPN: 1, MgmtClass: 0x50},
			{QPN: 1, MgmtClass: 3, MgmtClassVersion: 0x83},
			{QPN: 1, MgmtClass: 4, RMPPVersion: 1},
			{QPN: 1, MgmtClass: 0x30},
			{QPN: 1, MgmtClass: 0x30, OUI: 1 << 24},
		} {
			if err := p.register(bad); !errors.Is(err, syscall.EINVAL) {
				p.Errorf("%+v: %v", bad, err)
			}
		}
		flags := &abi.MADRegReq2{Flags: 6}
		if p.want(p.ioctl(abi.MADRegisterAgent2, abi.Bytes(flags)), syscall.EINVAL); flags.Flags != abi.MADUserRMPP {
			p.Errorf("the supported flags read %#x", flags.Flags)
		}
		p.want(p.ioctl(abi.MADRegisterAgent2, make([]byte, 8)), syscall.EFAULT)
		p.want(p.ioctl(abi.MADRegisterAgent, abi.Bytes(&abi.MADRegReq{QPN: 2})), syscall.EINVAL)
		p.want(p.ioctl(0x1b09, nil), syscall.ENOTTY)

		server := abi.MADRegReq2{QPN: 1, MgmtClass: 0x30, OUI: 1, MethodMask: get}
		p.want(p.register(server), nil)
		p.want(p.register(server), syscall.EINVAL)
		p.want(p.ioctl(abi.MADEnablePKey, nil), syscall.EINVAL)
		for range maxAgents - 1 {
			server.OUI++
			p.want(p.register(server), nil)
		}
		p.want(p.register(abi.MADRegReq2{}), syscall.ENOMEM)
		p.want(p.ioctl(abi.MADRegisterAgent, abi.Bytes(&abi.MADRegReq{})), syscall.ENOMEM)
		id := abi.Bytes(new(uint32(maxAgents - 1)))
		p.want(p.ioctl(abi.MADUnregisterAgent, id), nil)
		p.want(p.ioctl(abi.MADUnregisterAgent, id), syscall.EINVAL)
		p.want(p.register(server), nil)
	})
}

func TestHeaderSizeFollowsTheFirstRegistration(t *testing.T) {
	for _, size := range []int{shortHeaderSize, longHeaderSize} {
		onHost(t, func(p *program) {
			if size == longHeaderSize {
				p.want(p.ioctl(abi.MADEnablePKey, nil), nil)
			}
			p.want(p.ioctl(abi.MADRegisterAgent, abi.Bytes(&abi.MADRegReq{})), nil)
			p.want(p.register(abi.MADRegReq2{}), nil)
			m := mad.New(mad.ClassDirected, mad.Get, &mad.NodeInfo{}, 0)
			m.SetTID(0xffffffff_00000007)
			p.want(p.write(abi.MADHdr{ID: 1, TimeoutMs: 1}, size, ib.PermissiveLID, m), nil)
			if p.Readiness().Readable() {
				p.Error("the answer came inside the write")
			}
			p.settle()
			h, b, err := p.read(1000)
			if p.want(err, nil); len(b) != size+mad.Size || int(h.Length) != len(b) || h.ID != 1 || p.Readiness().Readable() {
				p.Fatalf("read %d bytes with %+v", len(b), h)
			}
			if tid := mad.Message(b[size:]).TID(); uint32(tid) != 7 || tid>>32 == 0xffffffff {
				p.Errorf("TID %#x", tid)
			}
		})
	}
}

func TestWriteAndTimeout(t *testing.T) {
	onHost(t, func(p *program) {
		p.want(p.register(abi.MADRegReq2{}), nil)
		const nobody = 99
		m, h := mad.New(mad.ClassSubnet, mad.Get, &mad.NodeInfo{}, 0), abi.MADHdr{TimeoutMs: 100, Retries: 2}
		astray := mad.New(mad.ClassDirected, mad.Get, &mad.NodeInfo{}, 0)
		astray.SetRoute(mad.Route{2})
		p.want(p.write(h, 64, ib.PermissiveLID, astray), syscall.EINVAL)
		p.want(p.write(h, 64, nobody, m[:35]), syscall.EINVAL)
		p.want(p.write(h, 64, nobody, append(m, 0)), syscall.EINVAL)
		p.want(p.write(abi.MADHdr{ID: 32}, 64, nobody, m), syscall.EINVAL)
		p.want(p.write(abi.MADHdr{ID: 31}, 64, nobody, m), syscall.EIO)

		p.want(p.write(abi.MADHdr{}, 64, p.port.SMLID, m), nil) // nothing waits for its answer
		p.settle()
		_, _, err := p.read(320)
		p.want(err, syscall.EAGAIN)

		began := p.port.Node.Fabric.Clock.Now()
		p.want(p.write(h, 64, nobody, m), nil)
		p.want(p.write(h, 64, nobody, m), syscall.EINVAL)
		p.settle()
		got, b, err := p.read(320)
		if took := p.port.Node.Fabric.Clock.Now() - began; err != nil || len(b) != 64+24 || got.Status != 110 || got.LID.Get() != nobody || took != 300*time.Millisecond {
			p.Errorf("after %v, read %d bytes with %+v, %v", took, len(b), got, err)
		}
	})
}

func TestLongMessageStaysQueuedUntilItFits(t *testing.T) {
	onHost(t, func(p *program) {
		p.want(p.register(abi.MADRegReq2{QPN: 1, MgmtClass: 3, MgmtClassVersion: 2, RMPPVersion: 1}), nil)
		p.want(p.write(abi.MADHdr{TimeoutMs: 100}, 64, p.port.SMLID, mad.New(mad.ClassSA, mad.GetTable, &mad.NodeRecord{}, 0)), nil)
		p.settle()
		_, _, err := p.read(319)
		p.want(err, syscall.EINVAL)
		h, _, err := p.read(320)
		p.want(err, syscall.ENOSPC)
		_, b, err := p.read(int(h.Length))
		if p.want(err, nil); len(b) != 64+56+3*112 {
			p.Errorf("three node records take %d bytes", len(b))
		}
	})
}

func TestUnclaimedRequestIsRefused(t *testing.T) {
	onHost(t, func(p *program) {
		p.want(p.register(abi.MADRegReq2{QPN: 1}), nil)
		p.want(p.write(abi.MADHdr{TimeoutMs: 1}, 64, p.port.LID, mad.New(0x0b, mad.Get, &mad.ClassPortInfo{}, 0)), nil)
		p.settle()
		_, b, err := p.read(320)
		if p.want(err, nil); mad.Message(b[64:]).Status() != mad.StatusUnsupportedAttribute {
			p.Errorf("answered by %v", mad.Message(b[64:]))
		}
	})
}

func TestIssmHoldsIsSM(t *testing.T) {
	onHost(t, func(p *program) {
		for range 2 {
			sm, err := p.kernel.Open(nil, "/dev/infiniband/issm0")
			p.want(err, nil)
			_, err = p.kernel.Open(nil, "/dev/infiniband/issm0")
			p.want(err, syscall.EAGAIN)
			held := p.port.Capabilities & fabric.IsSM
			if sm.Release(); held == 0 || p.port.Capabilities&fabric.IsSM != 0 {
				p.Errorf("IsSM was %d, and the mask is now %#x", held, p.port.Capabilities)
			}
		}
	})
}

func TestRemoval(t *testing.T) {
	onHost(t, func(p *program) {
		sysfs := p.kernel.Sysfs().FS(new(sync.Mutex))
		if name, err := fs.ReadFile(sysfs, "class/infiniband_mad/umad0/ibdev"); string(name) != "mlx5_0\n" {
			p.Errorf("ibdev = %q, %v", name, err)
		}
		p.device.Remove()
		_, _, err := p.read(320)
		p.want(err, syscall.EIO)
		p.want(p.register(abi.MADRegReq2{}), syscall.EPIPE)
		_, err = fs.Stat(sysfs, "class/infiniband_mad/umad0")
		p.want(err, fs.ErrNotExist)
	})
}
