package cm

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// ErrDisconnected says that either end has ended the connection.
var ErrDisconnected = errors.New("disconnected")

// Reason is why a connection was refused, as a REJ message numbers it.
type Reason uint16

// The reasons that a program may want to tell apart. The others have names in [Reason.String].
const (
	ReasonNoListener Reason = 8  // "invalid service ID"
	ReasonConsumer   Reason = 28 // the listening program said no
)

func (r Reason) String() string {
	if name, ok := reasonNames[r]; ok {
		return name
	}
	return "unknown"
}

var reasonNames = map[Reason]string{
	1: "no QP available", 3: "no resources", 4: "timeout", 5: "unsupported request",
	6: "invalid communication ID", ReasonNoListener: "invalid service ID", 9: "invalid transport type",
	10: "stale connection", 12: "invalid GID", 13: "invalid LID", 14: "invalid SL",
	15: "invalid traffic class", 16: "invalid hop limit", 17: "invalid packet rate", 24: "port and CM redirect",
	25: "port redirect", 26: "invalid path MTU", 27: "too few responder resources", ReasonConsumer: "consumer",
	29: "invalid RNR retry count", 30: "duplicate communication ID", 31: "unsupported class version",
	32: "invalid flow label", 35: "vendor option not supported",
}

// RefusedError says that the peer was reached, and said no. It matches syscall.ECONNREFUSED.
type RefusedError struct {
	Reason Reason
	// PrivateData is what the peer gave to [Request.Reject], padded with zeros.
	PrivateData []byte
}

func (e *RefusedError) Error() string {
	by := "by the peer's connection manager"
	switch e.Reason {
	case ReasonNoListener:
		by = "because nothing listens on that port"
	case ReasonConsumer:
		by = "by the program at the other end"
	}
	return fmt.Sprintf("connection refused %s (reason %d, %v)", by, uint16(e.Reason), e.Reason)
}

func (e *RefusedError) Unwrap() error { return syscall.ECONNREFUSED }

// Step is a stage of reaching a peer.
type Step uint8

// The steps, in their order.
const (
	StepAddress Step = iota + 1 // from an IP address to a device and the peer's GID
	StepRoute                   // on InfiniBand, a path record from the SA
	StepConnect                 // the exchange with the peer's connection manager
	StepJoin                    // joining a multicast group
)

func (s Step) String() string {
	switch s {
	case StepAddress:
		return "address resolution"
	case StepRoute:
		return "route resolution"
	case StepJoin:
		return "the multicast join"
	}
	return "the exchange with the peer"
}

// UnreachableError says that the peer was not reached. It matches syscall.EHOSTUNREACH, and Err.
type UnreachableError struct {
	Step Step
	Err  error // the kernel's errno
}

func (e *UnreachableError) Error() string {
	var hint string
	switch {
	case e.Step == StepAddress && (errors.Is(e.Err, syscall.ENODEV) || errors.Is(e.Err, syscall.EADDRNOTAVAIL)):
		hint = "the route to it leaves by an interface that has no RDMA device, or whose address is not in the GID table"
	case e.Step == StepAddress && errors.Is(e.Err, syscall.ENETUNREACH):
		hint = "there is no route to it; check that the RDMA interface is up and has an address"
	case e.Step == StepAddress:
		hint = "no neighbour answered for that address"
	case e.Step == StepConnect:
		hint = "its connection manager did not answer"
	case errors.Is(e.Err, syscall.EINVAL):
		hint = "the subnet manager refused or is gone; check that it runs, and that the ports are active and share a partition"
	default:
		hint = "check that the port is active and a subnet manager runs"
	}
	return fmt.Sprintf("unreachable: %v failed: %v (%s)", e.Step, e.Err, hint)
}

func (e *UnreachableError) Unwrap() []error { return []error{syscall.EHOSTUNREACH, e.Err} }

// The statuses of a SIDR reply that have a like among the reasons.
const (
	lookupUnsupported = 1
	lookupRejected    = 2
)

// failure explains an event that came in place of the one that a step waited for.
func (e *event) failure(step Step) error {
	status := int32(e.Status)
	switch {
	case e.Event == abi.CMEventDeviceRemoval:
		return uverbs.ErrDeviceFailed
	case e.Event == abi.CMEventRejected:
		return &RefusedError{Reason: Reason(status), PrivateData: e.connData()}
	case status < 0:
		return &UnreachableError{Step: step, Err: abi.Errno(uint32(-status))}
	case e.Event != abi.CMEventUnreachable:
		return fmt.Errorf("%v ended in rdma_cm event %d, status %d", step, e.Event, status)
	case status == lookupUnsupported:
		return &RefusedError{Reason: ReasonNoListener}
	case status == lookupRejected:
		return &RefusedError{Reason: ReasonConsumer, PrivateData: e.lookupData()}
	}
	return fmt.Errorf("%w: the lookup was answered with status %d", syscall.ECONNREFUSED, status)
}

// fail names the call and its address, as package net does.
func fail(op string, address netip.AddrPort, err error) error {
	if err == nil {
		return nil
	}
	e := &net.OpError{Op: op, Net: network, Err: err}
	if address.IsValid() {
		e.Addr = Addr{address}
	}
	return e
}
