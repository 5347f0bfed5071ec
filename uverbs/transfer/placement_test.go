package transfer_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/locality"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// cabled is two hosts with no switch. Adapter i of one is cabled to adapter to[i] of the other, and reaches no other.
func cabled(to ...int) (text string) {
	for i, j := range to {
		text += fmt.Sprintf("Hca 1 \"a mlx5_%d\"\n[1] \"b mlx5_%d\"[1]\n\n", i, j)
	}
	for i, j := range to {
		text += fmt.Sprintf("Hca 1 \"b mlx5_%d\"\n[1] \"a mlx5_%d\"[1]\n\n", j, i)
	}
	return text
}

func TestRailsThatCannotReachEachOther(t *testing.T) {
	for name, to := range map[string][]int{"straight": {0, 1, 2, 3}, "crossed": {3, 0, 2, 1}, "all crossed": {1, 0, 3, 2}} {
		t.Run(name, func(t *testing.T) {
			connected(t, cabled(to...), func(r *rig) {
				local, remote := r.buffers(1 << 20)
				for range 50 {
					check(r, r.peer.Write(r.Context(), remote.Descriptor(), local, transfer.Range{Len: 1}))
					time.Sleep(100 * time.Millisecond)
				}
				r.uses("xxxx", remote, local)
				r.inject(sim.Cut(port(r.near, 0)).After(underWay / 4))
				r.copies(remote, local)
				r.uses("-xxx", remote, local)
			})
		})
	}
}

func TestNoRailReaches(t *testing.T) {
	bubble(t, cabled(0, 1), sim.Config{}, func(r *rig) {
		newEngine(r, r.far, transfer.Config{Listen: ":7000", Secret: secret, Devices: []string{"mlx5_1"}})
		_, err := newEngine(r, r.near, transfer.Config{Secret: secret, Devices: []string{"mlx5_0"}}).Dial(r.Context(), r.address())
		wantError(r, err, transfer.ErrUnreachable, `mlx5_0 to the peer's "mlx5_1"`)
	})
}

func TestRailsCrossWhenEachHostLosesAnother(t *testing.T) {
	connected(t, "rail:2x2", func(r *rig) {
		local, remote := r.buffers(1 << 20)
		r.inject(sim.Cut(port(r.near, 0)))
		r.inject(sim.Cut(port(r.far, 1)))
		r.uses("-x", remote, local)
	})
}

// onNode is a host whose memory is all on one NUMA node.
type onNode struct {
	*sim.Host
	node int
}

func (h onNode) NodeOf([]byte) (int, bool) { return h.node, true }

func TestNearestNode(t *testing.T) {
	for ignore, want := range map[bool]string{false: "----xxxx", true: "xxxxxxxx"} {
		bubble(t, "rail:2x8", sim.Config{}, func(r *rig) {
			r.client = newEngine(r, onNode{r.near, 1}, transfer.Config{Secret: secret, IgnoreDistance: ignore})
			r.connect()
			local, remote := r.buffers(1 << 20)
			time.Sleep(time.Second)
			r.uses(want, remote, local)
			for rail := 4; rail < 8; rail++ {
				r.inject(sim.Cut(port(r.near, rail)))
			}
			r.uses("xxxx----", remote, local)
		})
	}
}

func TestNearestToGPU(t *testing.T) {
	connected(t, "rail:2x8", func(r *rig) {
		const size = 1 << 20
		memory := random(size, 3)
		file := r.near.ExportDMABuf(memory)
		_, err := r.client.RegisterDMABuf(int(file.FD()), 0, size, "0000:01:00.0")
		wantError(r, err, fs.ErrNotExist)
		beside := locality.OfAdapter(r.near, "mlx5_2").Address() // the simulator has no GPU
		gpu := try(r.client.RegisterDMABuf(int(file.FD()), 0, size, beside))(r)
		check(r, file.Close())
		remote := try(r.server.Register(make([]byte, size)))(r)
		time.Sleep(time.Second)

		check(r, r.write(remote, gpu))
		if rails := r.client.Rails(); rails[2].Bytes != size || !bytes.Equal(memory, remote.Bytes()) {
			r.Errorf("the buffers differ, or the write took far rails: %+v", rails)
		}
		r.inject(sim.FatalEvent(r.near.Adapters()[2]).For(time.Second))
		time.Sleep(5 * time.Second) // the device is back, without the dma-buf
		check(r, r.write(remote, gpu))
		if rails := r.client.Rails(); rails[0].Bytes+rails[1].Bytes+rails[3].Bytes != size || !rails[2].Up {
			r.Errorf("the write left the GPU's node: %+v", rails)
		}
	})
}

func TestMemlock(t *testing.T) {
	const limit = 8 << 20
	bubble(t, "rail:2x8", sim.Config{Limits: sim.Limits{Memlock: limit}}, func(r *rig) {
		r.connect()
		time.Sleep(time.Second)
		small, smallRemote := r.buffers(1 << 20)
		r.uses("xxx-----", smallRemote, small)
		local, remote := r.buffers(3 << 20)
		r.uses("x-------", remote, local)
		_, err := r.client.Register(make([]byte, limit/2+1))
		if _, ok := errors.AsType[*uverbs.MemlockError](err); !ok {
			r.Errorf("past the limit: %v", err)
		}

		r.uses("xxx-----", smallRemote, small)

		// A buffer that fits takes the room that others have on their further rails.
		busy := background(func() error { return r.write(smallRemote, small) })
		time.Sleep(underWay / 2)
		third, thirdRemote := r.buffers(3 << 20)
		check(r, busy())
		r.uses("x-------", thirdRemote, third)
		r.uses("x-------", smallRemote, small)

		// A buffer that has only one rail moves when that dies.
		r.inject(sim.Cut(port(r.near, 0)).After(underWay))
		r.inject(sim.Cut(port(r.far, 0)).After(2 * underWay))
		r.copies(remote, local)
		r.uses("-x------", remote, local)
	})
}

func TestSpareRegistrationsLeaveRoomForQPs(t *testing.T) {
	const limit = 8 << 20
	bubble(t, "rail:2x4", sim.Config{Limits: sim.Limits{Memlock: limit}}, func(r *rig) {
		r.startServer()
		r.client = newEngine(r, r.near, transfer.Config{Secret: secret})
		local, remote := r.buffers(1 << 20)
		try(r.client.Register(make([]byte, limit-r.near.Limits().Pinned-4096)))(r)
		r.connect()
		r.copies(remote, local)
	})
}

func TestTinyMemlock(t *testing.T) {
	bubble(t, "rail:2x8", sim.Config{Limits: sim.Limits{Memlock: 128 << 10}}, func(r *rig) {
		r.connect()
		local, remote := r.buffers(16 << 10)
		r.copies(remote, local)
	})
}
