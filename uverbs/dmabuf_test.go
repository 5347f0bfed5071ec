package uverbs_test

import (
	"errors"
	"syscall"
	"testing"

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
