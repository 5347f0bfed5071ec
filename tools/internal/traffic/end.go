// Package traffic is the engine under every tool that moves messages.
//
// An [End] is a port of an adapter, and a [Flow] is one of its QPs. Make a flow at
// each end, swap their [Offer]s by any means, and connect both. Then give a flow a
// [Load], and [End.Run] it with any number of others. The target of writes, reads and
// atomics does nothing more.
//
// The package starts no goroutine and reads only Go's clock, so it runs the same in
// real and in virtual time. One goroutine at a time owns an End and its flows.
package traffic

import (
	"context"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Config says where an end is. Its zero value works.
type Config struct {
	Device   string  // the first with an active port if empty
	Port     ib.Port // the first active one if zero
	PKey     ib.PKey // as in [uverbs.QPConfig]
	GIDIndex *int    // likewise

	// Sleep waits for completions in [uverbs.CQ.Wait], where the default is to poll.
	Sleep bool
	// CQ describes the completion queue. By default it grows with the flows.
	CQ uverbs.CQConfig
}

// End is an open port, with the PD and the CQ that its flows share.
type End struct {
	Device *uverbs.Device
	Port   uverbs.PortAttrs
	PD     *uverbs.PD
	CQ     *uverbs.CQ
	// Wait, unless nil, takes the place of polling and of sleeping. It has the contract of [uverbs.CQ.Wait].
	Wait func(context.Context, []uverbs.Completion) (int, error)

	config  Config
	domain  *uverbs.XRCDomain // made for the first XRC target
	flows   []*Flow           // by the number in a request's ID; nil once closed
	running []*Flow
	polled  [16]uverbs.Completion
}

// Open opens a port. It does not ask whether the port is up: see [End.Usable].
func Open(h host.Host, config Config) (_ *End, err error) {
	e := &End{config: config}
	if e.Device, err = uverbs.Open(h, config.Device); err != nil {
		return nil, err
	}
	if e.Port, err = e.Device.Port(config.Port); err == nil {
		e.PD, err = e.Device.AllocPD()
	}
	if err == nil {
		e.CQ, err = e.Device.CreateCQ(config.CQ)
	}
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if config.Sleep {
		e.Wait = e.CQ.Wait
	}
	return e, nil
}

// Close closes the device, and with it the flows and the registered memory.
func (e *End) Close() error { return e.Device.Close() }

// Usable returns why the port cannot carry traffic, or nil.
func (e *End) Usable() error {
	switch port := &e.Port; {
	case port.State == ib.PortDown:
		return fmt.Errorf("%s port %d is down, in physical state %v", e.Device.Name(), port.Port, port.Phys)
	case port.LID == 0 && port.LinkLayer == ib.InfiniBand:
		return fmt.Errorf("couldn't get local LID: %s port %d is in state %v, with no subnet manager", e.Device.Name(), port.Port, port.State)
	}
	return nil
}

// LinkGbps returns what the port's link carries after its line code, in 10⁹ bits a second.
func (e *End) LinkGbps() float64 {
	if e.Port.LinkLayer != ib.InfiniBand { // the width and speed only spell out the rate
		return e.Port.Gbps()
	}
	return float64(e.Port.Width.Lanes()) * e.Port.Speed.DataGbps()
}

// Reliable returns the device's reliable transport, which is a flow's by default.
func (e *End) Reliable() uverbs.QPType {
	if e.Device.Can(uverbs.SRD) && !e.Device.Can(uverbs.RC) {
		return uverbs.SRD
	}
	return uverbs.RC
}

// addressed reports whether each request of a transport names its destination.
func addressed(t uverbs.QPType) bool { return t == uverbs.UD || t == uverbs.SRD }

// MaxMessage returns the size of the longest message of a transport and an operation, or why there is none.
func (e *End) MaxMessage(t uverbs.QPType, op uverbs.Op) (int64, error) {
	service, err := e.Device.Service(t)
	switch {
	case err != nil:
		return 0, err
	case !service.Has(op):
		return 0, fmt.Errorf("%s has no %v over %v: %w; a send can take its place", e.Device.Name(), op, t, errors.ErrUnsupported)
	case op.HasRemote():
		return service.MaxRDMA, nil
	case t == uverbs.UD:
		return int64(e.Port.ActiveMTU.Bytes()), nil
	}
	return service.MaxSend, nil
}
