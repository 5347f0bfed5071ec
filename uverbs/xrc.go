package uverbs

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// XRCDomain groups XRC targets and SRQs. What a peer's [XRCSend] QP sends to one
// of the domain's targets can reach any of its SRQs, in any process of the host.
type XRCDomain struct {
	object
	passive
	handle command.Handle
}

// OpenXRCDomain opens the domain that the device keeps for a file, and creates
// it if there is none. Processes share a domain by opening the same file, which
// they may close afterwards. With a nil file, the domain is new and private.
//
// Unless [DeviceAttrs.XRC] is set, the error matches [errors.ErrUnsupported].
func (d *Device) OpenXRCDomain(file *os.File) (*XRCDomain, error) {
	x := new(XRCDomain)
	return created(x, d.create("open an XRC domain", &x.object, kindXRCDomain, x, func() (err error) {
		if !d.Can(XRCSend) {
			return fmt.Errorf("%w: the device has no XRC", errors.ErrUnsupported)
		}
		x.handle, err = d.conn.OpenXRCD(file)
		return err
	}, &d.object))
}

// CreateTarget creates the receiving end of an XRC connection, to connect with a
// peer's [XRCSend] QP. A target has no queues, so its config names no CQ and no SRQ.
func (x *XRCDomain) CreateTarget(config QPConfig) (*QP, error) {
	qp, err := x.addTarget("create an XRC target", config, func(tag command.Tag) (provider.QP, error) {
		if config.SendCQ != nil || config.RecvCQ != nil || config.SRQ != nil || config.Type != 0 && config.Type != XRCRecv {
			return nil, fmt.Errorf("%w: its config takes no CQ, no SRQ and no other Type", syscall.EINVAL)
		}
		return x.dev.provider.CreateQP(provider.QPRequest{Tag: tag, Transport: XRCRecv, XRCD: x.handle})
	})
	if err != nil || config.Manual {
		return qp, err
	}
	if err := qp.do("set up", qp.start); err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	return qp, nil
}

// OpenTarget opens a target of the domain that some process has created. A target
// lives until the last process has closed it, but only its maker gets its events. The result is Manual.
func (x *XRCDomain) OpenTarget(number ib.QPN) (*QP, error) {
	qp, err := x.addTarget("open an XRC target", QPConfig{Manual: true}, func(tag command.Tag) (provider.QP, error) {
		handle, err := x.dev.conn.OpenQP(x.handle, number, tag)
		if errors.Is(err, syscall.EINVAL) {
			err = fmt.Errorf("%w: the domain has no target %#06x", err, uint32(number))
		}
		return provider.NewTarget(handle, number), err
	})
	if err != nil {
		return nil, err
	}
	attrs, err := qp.Query()
	if err != nil {
		return nil, errors.Join(err, qp.Close())
	}
	qp.attrs = attrs
	qp.enter(uint32(attrs.State))
	return qp, nil
}

func (x *XRCDomain) addTarget(op string, config QPConfig, build func(command.Tag) (provider.QP, error)) (*QP, error) {
	config.Type = XRCRecv
	if config.GIDIndex != nil {
		config.GIDIndex = new(*config.GIDIndex)
	}
	qp := &QP{service: &provider.XRCRecv, transport: XRCRecv, config: config}
	return created(qp, x.dev.create(op, &qp.object, kindQP, qp, func() (err error) {
		if qp.queue, err = build(qp.tag); err == nil {
			qp.number, qp.local.QPN = uint32(qp.queue.Number()), qp.queue.Number()
		}
		return err
	}, &x.object))
}

// Close closes this process's targets and SRQs of the domain, and lets go of it.
func (x *XRCDomain) Close() error { return x.close() }

func (x *XRCDomain) destroy() error { return x.dev.conn.CloseXRCD(x.handle) }

var errTargetPosts = fmt.Errorf("%w: an XRC target has no queues; post receives to an SRQ of its domain", ErrInvalidWork)
