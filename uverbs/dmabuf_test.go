package uverbs_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func TestDMABuf(t *testing.T) {
	const size, offset = 4 << 20, 5000
	fabric := simtest.NewWith(t, sim.Config{Limits: sim.Limits{Memlock: size / 2}})
	a, b := simtest.Pair(t, fabric)
	memory := make([]byte, size)
	file := fabric.Host(1).ExportDMABuf(memory)
	fd, pd := int(file.FD()), b.QP.PD()

	for name, bad := range map[string]struct {
		fd, offset, length int
		access             uverbs.Access
		want               error
	}{
		"past the end":    {fd, 1, size, 0, syscall.EINVAL},
		"empty":           {fd, 0, 0, 0, syscall.EINVAL},
		"negative offset": {fd, -1, 1, 0, syscall.EINVAL},
		"for windows":     {fd, 0, 1, uverbs.BindWindows, syscall.EINVAL},
		"another file":    {3, 0, 1, 0, syscall.EINVAL},
		"no file":         {fd + 1, 0, 1, 0, syscall.EBADF},
	} {
		if _, err := pd.RegisterDMABuf(bad.fd, bad.offset, bad.length, bad.access); !errors.Is(err, bad.want) {
			t.Errorf("%s: %v; want %v", name, err, bad.want)
		}
	}

	mr := try(pd.RegisterDMABuf(fd, offset, size-offset, uverbs.RemoteWrite))(t)
	check(t, file.Close())
	if mr.Bytes() != nil || mr.Remote().Len != size-offset {
		t.Errorf("the region has %d bytes of its own, and is %v", len(mr.Bytes()), mr.Remote())
	}
	copy(a.MR.Bytes(), "hello")
	check(t, a.QP.Write(1, 0, mr.Remote().At(10), a.MR.Slice(0, 5)))
	check(t, simtest.Wait(t, a.CQ).Err())
	check(t, b.QP.Write(1, 0, a.MR.Remote(), mr.Slice(11, 15)))
	check(t, simtest.Wait(t, b.CQ).Err())
	if there, back := string(memory[offset+10:][:5]), string(a.MR.Bytes()[:5]); there != "hello" || back != "elloo" {
		t.Errorf("the dma-buf has %q, and the peer %q", there, back)
	}
}

// A short message may come inside its CQE, and the poller can copy it only to the process's own memory.
func TestShortMessageToDMABuf(t *testing.T) {
	for _, shared := range []bool{false, true} {
		fabric := simtest.New(t)
		a, b := simtest.Pair(t, fabric)
		var srq *uverbs.SRQ
		if shared {
			srq = try(b.PD.CreateSRQ(uverbs.SRQConfig{}))(t)
		}
		connect := func() (from *uverbs.QP, recv func(uint64, ...uverbs.Buffer) error) {
			from = try(a.PD.CreateQP(uverbs.QPConfig{SendCQ: a.CQ}))(t)
			to := try(b.PD.CreateQP(uverbs.QPConfig{SendCQ: b.CQ, SRQ: srq}))(t)
			simtest.Connect(t, from, to, uverbs.ConnectConfig{})
			if shared {
				return from, srq.Recv
			}
			return from, to.Recv
		}
		deliver := func(from *uverbs.QP, text string, memory []byte) {
			t.Helper()
			check(t, from.SendInline(1, 0, []byte(text)))
			check(t, simtest.Wait(t, a.CQ).Err())
			if c := simtest.Wait(t, b.CQ); c.Err() != nil || string(memory[:len(text)]) != text {
				t.Errorf("with SRQ %v: got %q (%v); want %q", shared, memory[:len(text)], c.Err(), text)
			}
		}

		older, recv := connect()
		memory := make([]byte, 4096)
		file := fabric.Host(1).ExportDMABuf(memory)
		gpu := try(b.PD.RegisterDMABuf(int(file.FD()), 0, len(memory), uverbs.LocalWrite))(t)
		check(t, file.Close())
		if err := recv(1, gpu.Slice(0, 64)); !errors.Is(err, uverbs.ErrInvalidWork) {
			t.Fatalf("with SRQ %v: a QP that scatters took a receive into a dma-buf: %v", shared, err)
		}
		check(t, recv(1, b.MR.Slice(0, 64)))
		deliver(older, "to the host", b.MR.Bytes())

		if shared {
			srq = try(b.PD.CreateSRQ(uverbs.SRQConfig{}))(t)
		}
		newer, recv := connect()
		check(t, recv(1, gpu.Slice(0, 64)))
		deliver(newer, "to the GPU", memory)
	}
}

// The rings themselves check nothing when a receive is posted.
func TestPollerNeverWritesToDMABufAddress(t *testing.T) {
	fabric := simtest.New(t)
	a, b := simtest.Pair(t, fabric)
	memory := make([]byte, 4096)
	file := fabric.Host(1).ExportDMABuf(memory)
	gpu := try(b.PD.RegisterDMABuf(int(file.FD()), 0, len(memory), uverbs.LocalWrite))(t)
	check(t, file.Close())
	check(t, b.QP.MLX().Recv.Recv(1, mlx.Buffer(gpu.Slice(0, 64))))
	check(t, a.QP.SendInline(1, 0, []byte("hello")))
	check(t, simtest.Wait(t, a.CQ).Err())
	if c := simtest.Wait(t, b.CQ); c.Status != uverbs.LocalProtectionError || memory[0] != 0 {
		t.Errorf("the receive ended with %v, and left %q", c.Status, memory[:5])
	}
}
