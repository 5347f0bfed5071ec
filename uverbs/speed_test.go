package uverbs_test

import (
	"errors"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// These tests are of what makes a real card fast, and a null device does not show.

// ioctl is a call that has returned, with the memory of each attribute.
type ioctl struct {
	method [2]uint16
	attrs  map[uint16][]byte
}

// spiedHost shows each ioctl to a function, which may change its answer.
type spiedHost struct {
	host.Host
	spy func(ioctl)
}

type spiedFile struct {
	host.File
	spy func(ioctl)
}

func (h spiedHost) Open(path string) (host.File, error) {
	f, err := h.Host.Open(path)
	return spiedFile{f, h.spy}, err
}

func (f spiedFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	err := f.File.Ioctl(request, arg, lent...)
	header := abi.Decode[abi.IoctlHdr](arg)
	call := ioctl{[2]uint16{header.ObjectID, header.MethodID}, map[uint16][]byte{}}
	for rest := arg[abi.Size[abi.IoctlHdr]():]; len(rest) > 0; rest = rest[abi.Size[abi.Attr]():] {
		attr := abi.Decode[abi.Attr](rest)
		for _, b := range lent {
			if abi.Address(b) == attr.Data {
				call.attrs[attr.AttrID] = b
			}
		}
	}
	f.spy(call)
	return err
}

func TestConnectionsQueryNoPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric, queries := simtest.New(t), 0
		a := simtest.NewPeer(t, spiedHost{fabric.Host(0), func(call ioctl) {
			if call.method == [2]uint16{abi.ObjectDevice, abi.MethodQueryPort} {
				queries++
			}
		}}, simtest.PeerConfig{})
		b := simtest.NewPeer(t, fabric.Host(1), simtest.PeerConfig{})
		connect := func() error {
			return try(a.PD.CreateQP(uverbs.QPConfig{SendCQ: a.CQ}))(t).Connect(b.QP.Endpoint(), uverbs.ConnectConfig{})
		}
		queries = 0
		check(t, errors.Join(connect(), connect()))
		try(a.PD.CreateAH(uverbs.Address{LID: b.QP.Endpoint().LID}))(t)
		if queries != 0 {
			t.Errorf("the port was queried %d times", queries)
		}

		try(fabric.Inject(sim.Cut(fabric.Host(0).Node().Port(1))))(t)
		if err := connect(); !errors.Is(err, syscall.ENETDOWN) {
			t.Errorf("just after the link was cut: %v, want ENETDOWN", err)
		}
	})
}

func TestConnsSpareTheFirmware(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		var calls, portQueries atomic.Int64
		spied := &spiedHost{fabric.Host(0), func(call ioctl) { // a pointer, so that its connections share a device
			calls.Add(1)
			if call.method == [2]uint16{abi.ObjectDevice, abi.MethodQueryPort} {
				portQueries.Add(1)
			}
		}}
		listener := try(cm.Listen(t.Context(), fabric.Host(1), ":7", cm.Config{}))(t)
		defer listener.Close()
		dial := func() *cm.Conn {
			accepted := make(chan *cm.Conn)
			go func() { accepted <- must(listener.Accept(t.Context())) }()
			client, server := must(cm.Dial(t.Context(), spied, "host1:7", cm.Config{})), <-accepted
			t.Cleanup(func() { check(t, errors.Join(client.Close(), server.Close())) })
			return client
		}
		dial()
		portQueries.Store(0)
		conn := dial()
		if n := portQueries.Load(); n != 0 {
			t.Errorf("a second connection queried the port %d times", n)
		}

		calls.Store(0)
		for range 100 {
			check(t, conn.QP().Write(1, 0, uverbs.Remote{}))
			try(conn.CQ().Wait(t.Context(), make([]uverbs.Completion, 1)))(t)
			time.Sleep(50 * time.Millisecond)
		}
		if n := calls.Load(); n > 6 {
			t.Errorf("five seconds of traffic took %d calls to the kernel", n)
		}
	})
}

func TestEveryQPHasBlueFlame(t *testing.T) {
	p := simtest.NewPeer(t, simtest.New(t).Host(0), simtest.PeerConfig{})
	create := func() *uverbs.QP { return try(p.PD.CreateQP(uverbs.QPConfig{SendCQ: p.CQ, Sends: 1, Recvs: 1}))(t) }
	users := map[*mlx.SharedRegister]int{}
	for i := range 7 + 64 {
		register := create().MLX().Config().Register
		if users[register.Shared]++; register.BlueFlame == 0 || (register.Shared == nil) != (i < 7) {
			t.Fatalf("QP %d has %d bytes of BlueFlame, shared through %p", i+1, register.BlueFlame, register.Shared)
		}
	}
	for shared, n := range users {
		if shared != nil && n != 8 {
			t.Errorf("a register has %d of 64 QPs, want an eighth", n)
		}
	}
	check(t, p.QP.Close())
	if create().MLX().Config().Register.Shared != nil {
		t.Error("a QP shares a register while one is free")
	}
}

func TestShortMessageArrivesInItsCQE(t *testing.T) {
	for _, c := range []struct {
		length int
		config uverbs.QPConfig
		shared bool
		inCQE  bool
	}{
		{length: 1, inCQE: true},
		{length: 32, inCQE: true},
		{length: 32, shared: true, inCQE: true},
		{length: 32, config: uverbs.QPConfig{Type: uverbs.UC}, inCQE: true},
		{length: 33},
		{length: 32, config: uverbs.QPConfig{NoScatterToCQE: true}},
	} {
		fabric := simtest.New(t)
		a, b := simtest.NewPeer(t, fabric.Host(0), simtest.PeerConfig{}), simtest.NewPeer(t, fabric.Host(1), simtest.PeerConfig{})
		from := try(a.PD.CreateQP(uverbs.QPConfig{Type: c.config.Type, SendCQ: a.CQ}))(t)
		cq := try(b.Device.CreateCQ(uverbs.CQConfig{Depth: 8}))(t)
		if c.config.SendCQ = cq; c.shared {
			c.config.SRQ = try(b.PD.CreateSRQ(uverbs.SRQConfig{}))(t)
		}
		to, ring := try(b.PD.CreateQP(c.config))(t), cq.MLX().Config().Memory
		recv := to.Recv
		if c.shared {
			recv = c.config.SRQ.Recv
		}
		simtest.Connect(t, from, to, uverbs.ConnectConfig{})
		message := "a message that is longer than a CQE holds"[:c.length]
		check(t, errors.Join(recv(1, b.MR.Slice(3, 99)), from.SendInline(2, 0, []byte(message))))
		check(t, simtest.Wait(t, cq).Err())
		if got, inCQE := string(b.MR.Bytes()[3:][:c.length]), string(ring[:c.length]) == message; got != message || inCQE != c.inCQE {
			t.Errorf("%+v: received %q; in the CQE: %v", c, got, inCQE)
		}
	}
}

// withECE gives a host's adapter these options. Like a card, it takes those of a peer's that it has.
func withECE(h host.Host, has uint32) host.Host {
	return spiedHost{h, func(call ioctl) {
		in, out := call.attrs[abi.AttrUHWIn], call.attrs[abi.AttrUHWOut]
		switch {
		case call.method == [2]uint16{abi.ObjectDevice, abi.MethodGetContext}:
			editAnswer(out, func(r *mlx5abi.AllocUcontextResp) { r.CompMask |= mlx5abi.AllocUcontextRespMaskECE })
		case call.method == [2]uint16{abi.ObjectQP, abi.MethodQPCreate} && abi.Decode[mlx5abi.CreateQP](in).ECEOptions == 1<<28:
			editAnswer(out, func(r *mlx5abi.CreateQPResp) { r.ECEOptions = has })
		case len(call.attrs[abi.AttrCoreIn]) == abi.Size[abi.ExModifyQP]():
			editAnswer(out, func(r *mlx5abi.ModifyQPResp) { r.ECEOptions = has & abi.Decode[mlx5abi.ModifyQP](in).ECEOptions })
		}
	}}
}

func TestConnectionAgreesOnECE(t *testing.T) {
	fabric := simtest.New(t)
	listener := try(cm.Listen(t.Context(), withECE(fabric.Host(1), 0x1000_0003), ":7", cm.Config{}))(t)
	defer listener.Close()
	accepted := make(chan *cm.Conn)
	go func() { accepted <- must(listener.Accept(t.Context())) }()
	client := try(cm.Dial(t.Context(), withECE(fabric.Host(0), 0x1000_0006), "host1:7", cm.Config{}))(t)
	defer client.Close()
	server := <-accepted
	defer server.Close()
	if want := (uverbs.ECE{Vendor: 0x15b3, Options: 0x1000_0002}); client.QP().ECE() != want || server.QP().ECE() != want {
		t.Errorf("the client took %#x and the server %#x, want %#x", client.QP().ECE(), server.QP().ECE(), want)
	}
}
