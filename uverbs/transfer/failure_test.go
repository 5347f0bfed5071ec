package transfer_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

const underWay = 20 * time.Microsecond

func TestRailDiesAndReturns(t *testing.T) {
	for name, fault := range map[string]func(*rig) sim.Fault{
		"near cut":      func(r *rig) sim.Fault { return sim.Cut(port(r.near, 1)) },
		"far cut":       func(r *rig) sim.Fault { return sim.Cut(port(r.far, 1)) },
		"black hole":    func(r *rig) sim.Fault { return sim.Drop(sim.Packets{Link: port(r.far, 1), Traffic: sim.DataTraffic}) },
		"near fatal":    func(r *rig) sim.Fault { return sim.FatalEvent(r.near.Adapters()[1]) },
		"far unplugged": func(r *rig) sim.Fault { return sim.RemoveDevice(r.far.Adapters()[1]) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachCluster(t, func(r *rig) {
				local, remote := r.buffers(2 << 20)
				time.Sleep(time.Second)
				r.uses("xxxx", remote, local)
				broken := r.inject(fault(r).After(underWay))
				start := time.Now()
				r.copies(remote, local)
				if took := time.Since(start); took >= time.Second || r.client.Rails()[1].Failures == 0 {
					r.Errorf("the write took %v, on %+v", took, r.client.Rails())
				}
				r.uses("x-xx", remote, local)
				broken.Stop()
				for range 3 { // an idle session tries no rail that only an attempt can show to be back
					time.Sleep(2 * time.Second)
					check(r, r.peer.Write(r.Context(), remote.Descriptor(), local, transfer.Range{Len: 1}))
				}
				r.uses("xxxx", remote, local)
			})
		})
	}
}

func TestRailReturnsThoughItsQueryFailed(t *testing.T) {
	connected(t, "rail:2x2", func(r *rig) {
		local, remote := r.buffers(1 << 20)
		r.inject(sim.Cut(port(r.near, 1)).For(time.Second))
		r.inject(sim.FailCalls(r.near, syscall.ENOMEM).After(500 * time.Millisecond).For(2 * time.Second))
		time.Sleep(10 * time.Second)
		r.uses("xx", remote, local)
	})
}

// Such an adapter would itself retry for 3.8 s.
func TestSlowAdapterDoesNotDelayFailover(t *testing.T) {
	bubble(t, "roce-rail:2x2", sim.Config{Kind: sim.HostKind{TimeoutFloor: true}}, func(r *rig) {
		r.connect()
		local, remote := r.buffers(1 << 20)
		time.Sleep(time.Second)
		r.inject(sim.Drop(sim.Packets{Link: port(r.far, 0)}))
		start := time.Now()
		if r.uses("-x", remote, local); time.Since(start) >= time.Second {
			r.Errorf("the write took %v", time.Since(start))
		}
	})
}

// On Ethernet a dead spine takes one of a lane's QPs, while other transfers keep the second busy.
func TestBusyQPDoesNotHideADeadOne(t *testing.T) {
	bubble(t, "roce-rail:2x1", sim.Config{Kind: sim.HostKind{TimeoutFloor: true}}, func(r *rig) {
		r.connect()
		local, remote := r.buffers(4096)
		var dead ib.QPN
		loss := r.inject(sim.Drop(sim.Packets{From: port(r.near, 0), Traffic: sim.DataTraffic, Match: func(c sim.Crossing) bool {
			dead = cmp.Or(dead, c.Headers().DestQP)
			return c.Headers().DestQP == dead
		}}))
		var all sync.WaitGroup
		for range 40 {
			all.Go(func() {
				start := time.Now()
				if err := r.write(remote, local); err != nil || time.Since(start) >= time.Second {
					r.Errorf("after %v: %v", time.Since(start), err)
				}
			})
			time.Sleep(50 * time.Millisecond)
		}
		if all.Wait(); loss.Hits() == 0 {
			r.Error("the fault missed the transfers")
		}
	})
}

// hold keeps a rail's data in the fabric until long after its sender has given up.
func (r *rig) hold(from *sim.Host, rail int) {
	r.inject(sim.Delay(sim.Packets{From: port(from, rail), MinSize: 1000, Traffic: sim.DataTraffic}, 3*time.Second).Count(1))
}

// stays requires that nothing changes memory from now on.
func (r *rig) stays(memory []byte) {
	r.Helper()
	clear(memory)
	time.Sleep(time.Minute)
	if i := slices.IndexFunc(memory, func(b byte) bool { return b != 0 }); i >= 0 {
		r.Errorf("a late packet changed byte %d", i)
	}
}

func TestNoLatePacket(t *testing.T) {
	for _, op := range []string{"write", "read"} {
		for name, want := range map[string]error{"done": nil, "cancelled": context.DeadlineExceeded} {
			t.Run(op+" "+name, func(t *testing.T) {
				onEachCluster(t, func(r *rig) {
					local, remote := r.buffers(1 << 20)
					time.Sleep(time.Second)
					ctx, cancel := context.WithTimeout(r.Context(), map[error]time.Duration{nil: time.Hour, context.DeadlineExceeded: time.Millisecond}[want])
					defer cancel()
					all := transfer.Range{Len: 1 << 20}
					if op == "write" {
						r.hold(r.near, 2)
						wantError(r, r.peer.Write(ctx, remote.Descriptor(), local, all), want)
						r.stays(remote.Bytes())
					} else {
						copy(remote.Bytes(), local.Bytes())
						r.hold(r.far, 2)
						wantError(r, r.peer.Read(ctx, local, remote.Descriptor(), all), want)
						r.stays(local.Bytes())
					}
				})
			})
		}
	}
}

func TestNoLatePacketThoughAQPCannotBeDestroyed(t *testing.T) {
	for _, side := range []int{0, 1} {
		onEachCluster(t, func(r *rig) {
			local, remote := r.buffers(1 << 20)
			time.Sleep(time.Second)
			r.copies(remote, local)
			r.inject(sim.FailCalls(r.fabric.Hosts()[side], syscall.ENOMEM).For(1500 * time.Millisecond))
			r.inject(sim.Delay(sim.Packets{From: port(r.near, 0), MinSize: 1000, Traffic: sim.DataTraffic}, 5*time.Second).For(time.Second))
			r.copies(remote, local)
			r.stays(remote.Bytes())
		})
	}
}

func TestAllRailsDown(t *testing.T) {
	connected(t, "rail:2x2", func(r *rig) {
		local, remote := r.buffers(1 << 20)
		for rail := range 2 {
			r.inject(sim.Cut(port(r.far, rail)).After(underWay).For(5 * time.Second))
		}
		r.copies(remote, local)
		for rail := range 2 {
			r.inject(sim.Cut(port(r.far, rail)).After(underWay))
		}
		start := time.Now()
		err := r.write(remote, local)
		wantError(r, err, transfer.ErrUnreachable, "no rail reached it for 10s", "the peer has no active port")
		if took := time.Since(start); errors.Is(err, transfer.ErrUnsettled) || took > 11*time.Second {
			r.Errorf("after %v: %v", took, err)
		}
	})
}

func TestPeerLosesPower(t *testing.T) {
	onEachCluster(t, func(r *rig) {
		local, remote := r.buffers(4 << 20)
		dead := r.inject(sim.Kill(r.far.Node()).After(underWay))
		other := try(r.client.Register(make([]byte, 4<<20)))(r)
		source := try(r.server.Register(make([]byte, 4<<20)))(r)
		read := background(func() error {
			return r.peer.Read(r.Context(), other, source.Descriptor(), transfer.Range{Len: 4 << 20})
		})
		err := r.write(remote, local)
		wantError(r, err, transfer.ErrUnreachable)
		wantError(r, err, transfer.ErrUnsettled)
		if err := read(); !errors.Is(err, transfer.ErrUnreachable) || errors.Is(err, transfer.ErrUnsettled) {
			r.Errorf("the read ended with %v", err)
		}
		check(r, r.server.Close())
		dead.Stop()
		time.Sleep(5 * time.Second)
		r.startServer()
		fresh := try(r.server.Register(make([]byte, 4<<20)))(r)
		wantError(r, r.write(remote, local), transfer.ErrStale, "restarted")
		wantError(r, r.peer.Notify(r.Context(), remote.Descriptor(), nil), transfer.ErrStale)
		r.stays(fresh.Bytes())
		r.copies(fresh, local)
	})
}

func TestClosingEndsTransfers(t *testing.T) {
	type closer interface{ Close() error }
	for name, c := range map[string]struct {
		pick func(r *rig, local, remote *transfer.Buffer) closer
		want error
	}{
		"local buffer":  {func(_ *rig, local, _ *transfer.Buffer) closer { return local }, uverbs.ErrClosed},
		"remote buffer": {func(_ *rig, _, remote *transfer.Buffer) closer { return remote }, transfer.ErrStale},
		"peer":          {func(r *rig, _, _ *transfer.Buffer) closer { return r.peer }, uverbs.ErrClosed},
		"client":        {func(r *rig, _, _ *transfer.Buffer) closer { return r.client }, uverbs.ErrClosed},
		"server":        {func(r *rig, _, _ *transfer.Buffer) closer { return r.server }, transfer.ErrUnreachable},
	} {
		t.Run(name, func(t *testing.T) {
			connected(t, "rail:2x2", func(r *rig) {
				local, remote := r.buffers(1 << 20)
				time.Sleep(time.Second)
				r.hold(r.near, 0)
				write := background(func() error { return r.write(remote, local) })
				time.Sleep(underWay)
				check(r, c.pick(r, local, remote).Close())
				r.stays(remote.Bytes())
				if err := write(); !errors.Is(err, c.want) || errors.Is(err, transfer.ErrUnsettled) {
					r.Errorf("the write ended with %v; want %v", err, c.want)
				}
				wantError(r, r.write(remote, local), c.want)
			})
		})
	}
}

func TestClosingBufferSparesOthers(t *testing.T) {
	connected(t, "pair", func(r *rig) {
		local, remote := r.buffers(8 << 20)
		other := try(r.server.Register(make([]byte, 8<<20)))(r)
		doomed := background(func() error { return r.write(remote, local) })
		spared := background(func() error { return r.write(other, local) })
		time.Sleep(underWay)
		check(r, remote.Close())
		wantError(r, doomed(), transfer.ErrStale)
		if check(r, spared()); !bytes.Equal(other.Bytes(), local.Bytes()) || r.client.Rails()[0].Failures > 0 {
			r.Errorf("the other write was harmed: %+v", r.client.Rails())
		}
	})
}

// breakable is a host whose last TCP connection can go silent, as behind a firewall that has forgotten it.
type breakable struct {
	*sim.Host
	last *silenceable
}

type silenceable struct {
	net.Conn
	silent atomic.Bool
}

func (h *breakable) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := h.Host.Dial(ctx, address)
	h.last = &silenceable{Conn: conn}
	return h.last, err
}

func (c *silenceable) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *silenceable) Close() error {
	if c.silent.Load() {
		return c.SetDeadline(time.Now()) // the peer does not hear of it
	}
	return c.Conn.Close()
}

func TestNextCallSettles(t *testing.T) {
	for _, next := range []string{"nothing", "a call", "a new Peer"} {
		bubble(t, "rail:2x2", sim.Config{}, func(r *rig) {
			h := &breakable{Host: r.near}
			r.client = newEngine(r, h, transfer.Config{Secret: secret, Timeout: time.Second})
			r.connect()
			local, remote := r.buffers(1 << 20)
			time.Sleep(time.Second)
			r.copies(remote, local)
			defer h.last.Conn.Close()
			h.last.silent.Store(true)
			r.hold(r.near, 0)
			wantError(r, r.write(remote, local), transfer.ErrUnsettled)
			if next == "a new Peer" {
				check(r, r.peer.Close())
				r.connect()
			}
			if next != "nothing" {
				check(r, r.peer.Notify(r.Context(), remote.Descriptor(), nil))
				r.stays(remote.Bytes())
				return
			}
			clear(remote.Bytes())
			time.Sleep(time.Minute)
			if check(r, remote.Close()); bytes.Equal(remote.Bytes(), make([]byte, 1<<20)) {
				r.Error("no packet was late, so the other cases show nothing")
			}
		})
	}
}

func TestEFAWithoutWrite(t *testing.T) {
	connected(t, "efa:2,generation=1", func(r *rig) {
		local, remote := r.buffers(100_000)
		wantError(r, r.write(remote, local), errors.ErrUnsupported, "let the peer read")
		if check(r, r.peer.Read(r.Context(), local, remote.Descriptor(), transfer.Range{Len: 100_000})); !bytes.Equal(local.Bytes(), remote.Bytes()) {
			r.Error("the buffers differ")
		}
	})
}
