// Package pci puts a simulated adapter on the PCI bus of a virtual machine, where
// the guest's own mlx5 driver runs it.
//
// [Serve] speaks vfio-user, the protocol of QEMU's device vfio-user-pci. Any number
// of guests and Go programs can share one [sim.Fabric]. It works only on Linux.
package pci

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/internal/mlx5ib"
	"github.com/doorbell-rdma/doorbell/sim/internal/pcifn"
	"github.com/doorbell-rdma/doorbell/sim/internal/vfiouser"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Config says what to report of a guest. The zero value reports nothing.
// Its functions may run under the fabric's lock, so they must not call the fabric.
type Config struct {
	// Log, unless nil, hears of each command that the firmware refuses, and of a client that breaks the protocol.
	Log func(text string)
	// Watch, unless nil, sees the events of the kinds in Trace: firmware commands, WQEs and CQEs.
	Watch func(trace.Event)
	Trace trace.Kinds
}

// Serve offers the host's selected adapter to one virtual machine after another,
// until ctx ends. When a machine leaves or dies, the adapter frees all that it held.
// Serve closes the listener, and returns nil if ctx ended it.
//
// The adapter must be on InfiniBand, and belongs to the guests: open it neither
// through the host nor in a second Serve. The fabric must run in real time.
func Serve(ctx context.Context, listener *net.UnixListener, host *sim.Host, config Config) error {
	defer listener.Close()
	if config.Log == nil {
		config.Log = func(string) {}
	}
	c, err := newCard(host, config)
	if err != nil {
		return fmt.Errorf("pci: %v: %w", host, err)
	}
	defer c.stopTrace()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return fmt.Errorf("pci: %v: %w", host, err)
		}
		if err := c.serve(ctx, conn); err != nil && ctx.Err() == nil {
			config.Log(fmt.Sprint("dropped the virtual machine: ", err))
		}
	}
}

// card is an adapter with its firmware, behind a server.
type card struct {
	server    vfiouser.Server
	stopTrace func()
}

func newCard(host *sim.Host, config Config) (*card, error) {
	m := machine.Of(host)
	m.Clock.Lock()
	defer m.Clock.Unlock()
	if host.Node().IsEFA() {
		return nil, errors.New("the adapter is an EFA, and only a ConnectX is offered on a PCI bus")
	}
	adapter := mlx5ib.AdapterOf(machine.DriverOf(host))
	switch {
	case !vfiouser.Supported:
		return nil, fmt.Errorf("vfio-user needs Linux: %w", errors.ErrUnsupported)
	case m.Clock.Virtual():
		return nil, errors.New("a virtual machine cannot follow the virtual time of a synctest bubble")
	case adapter.Node.LinkLayer == ib.Ethernet:
		return nil, errors.New("the adapter is on Ethernet, and only InfiniBand is offered on a PCI bus")
	}
	guest, vectors := new(vfiouser.Memory), vfiouser.NewVectors(pcifn.Vectors)
	c := &card{stopTrace: func() {}}
	bus := firmware.Bus{Memory: guest, Interrupt: vectors.Raise, Vectors: pcifn.Vectors, Log: config.Log}
	if config.Watch != nil {
		emit := func(e trace.Event) {
			if e.Kind&config.Trace != 0 {
				e.Time, e.Host, e.Node = time.Now(), host.Name(), host.Device()
				config.Watch(e)
			}
		}
		if config.Trace&trace.Command != 0 {
			bus.Trace = func(text string) { emit(trace.Event{Kind: trace.Command, Call: trace.Call{Name: text}}) }
		}
		if config.Trace&(trace.WQE|trace.CQE) != 0 {
			stop := mlx5ib.TraceRings(adapter, emit)
			c.stopTrace = func() {
				m.Clock.Lock()
				defer m.Clock.Unlock()
				stop()
			}
		}
	}
	function := pcifn.New(adapter, firmware.New(adapter, bus), pcifn.Bus{
		Memory: guest, Master: func(allowed bool) { guest.Blocked = !allowed }, Log: config.Log,
	})
	c.server = vfiouser.Server{Lock: drivingLock{m.Clock}, Device: function, Memory: guest, Vectors: vectors}
	return c, nil
}

// drivingLock runs what a doorbell has started at once, since no program in this process waits for it.
type drivingLock struct{ *clock.Clock }

func (l drivingLock) Unlock() {
	l.Drive()
	l.Clock.Unlock()
}

func (c *card) serve(ctx context.Context, conn *net.UnixConn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return c.server.Serve(conn)
}
