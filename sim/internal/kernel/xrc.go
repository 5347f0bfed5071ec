package kernel

import (
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// FileHolder is a [FrontEnd] whose processes have ordinary files, through which
// they can share an XRC domain.
type FileHolder interface {
	// Hold opens the file behind a descriptor again, so that its inode stays.
	Hold(fd host.FD) (*os.File, error)
}

// xrcDomain is struct ib_xrcd. Unlike other resources it belongs to the device,
// and each handle is one reference to it. So is each handle of a target QP.
type xrcDomain struct {
	Resource
	device  *Device
	handles int
	targets map[ib.QPN]*queuePair

	file *os.File // nil if the domain is private
	info fs.FileInfo
}

// Destroy gives up one handle.
func (x *xrcDomain) Destroy() {
	x.handles--
	if x.handles > 0 {
		return
	}
	x.Resource.Destroy()
	x.device.sharedDomains = slices.DeleteFunc(x.device.sharedDomains, func(other *xrcDomain) bool { return other == x })
	x.releaseFile()
}

func (x *xrcDomain) releaseFile() {
	if x.file != nil {
		_ = x.file.Close() // nothing was written to it
	}
}

// The flags of open(2), as Linux numbers them on amd64 and arm64.
const openCreate, openExclusive = 0o100, 0o200

// openXRCD follows ib_uverbs_open_xrcd.
func openXRCD(c *Command) {
	req, device := request[abi.OpenXRCD](c), c.file.device
	driver := offered[XRCContext](c, c.file.context)
	x := &xrcDomain{device: device, targets: map[ib.QPN]*queuePair{}}
	if fd := int32(req.FD); fd != -1 && !c.Failed() {
		x = c.domainOfFile(x, host.FD(fd), req.Oflags)
	}
	if x.Resource == nil && !c.Failed() {
		x.Resource = driver.AllocXRCD(c)
	}
	if x.Resource == nil {
		x.releaseFile()
	}
	if c.Failed() {
		return
	}
	if x.handles == 0 && x.file != nil {
		device.sharedDomains = append(device.sharedDomains, x)
	}
	x.handles++
	o := &object{kind: abi.ObjectXRCD}
	c.create(o, x)
	respond(c, abi.OpenXRCDResp{XRCDHandle: o.handle})
}

// domainOfFile returns the domain that a file has, or else fresh, tied to that file.
func (c *Command) domainOfFile(fresh *xrcDomain, fd host.FD, flags uint32) *xrcDomain {
	holder := offered[FileHolder](c, c.Process.FrontEnd)
	if c.Failed() {
		return fresh
	}
	var err error
	if fresh.file, err = holder.Hold(fd); err == nil {
		fresh.info, err = fresh.file.Stat()
	}
	c.Require(err == nil, syscall.EBADF)
	for _, x := range c.file.device.sharedDomains {
		if os.SameFile(x.info, fresh.info) {
			fresh.releaseFile()
			c.Require(flags&openExclusive == 0, syscall.EINVAL)
			return x
		}
	}
	c.Require(flags&openCreate != 0, syscall.EAGAIN)
	return fresh
}

// createTarget makes the receiving end of an XRC connection, as create_xrc_qp_user does.
func (c *Command) createTarget(config *QPConfig) {
	for _, id := range []uint16{
		abi.AttrCreateQPPDHandle, abi.AttrCreateQPSendCQHandle, abi.AttrCreateQPRecvCQHandle,
	} {
		c.Require(!c.Has(id), syscall.EINVAL)
	}
	parent := c.object(abi.AttrCreateQPXRCDHandle)
	srq := c.attr(abi.AttrCreateQPSRQHandle).object // libfabric names one, which counts for nothing
	c.Require(srq == nil || srq.parent(abi.ObjectXRCD) != nil, syscall.EINVAL)
	events := c.asyncSource(abi.AttrCreateQPEventFD, abi.AttrCreateQPUserHandle)
	if c.Failed() {
		return
	}
	qp := &queuePair{kind: config.Type, domain: as[*xrcDomain](parent)}
	config.XRCD, config.Events = qp.domain.Resource, &qp.sharedEvents
	qp.QP = c.file.context.CreateQP(c, config)
	if qp.QP != nil {
		qp.domain.targets[qp.Number()] = qp
		c.describeNewQP(c.shareTarget(qp, parent, events), config.Capacity)
	}
}

// shareTarget gives the caller a handle of a target, and a copy of its events.
func (c *Command) shareTarget(qp *queuePair, domain *object, events EventSource) *object {
	o := &object{kind: abi.ObjectQP, parents: []*object{domain}, events: events}
	qp.handles++
	qp.sharedEvents.copyTo(&o.events)
	c.create(o, qp)
	return o
}

// openQP follows ib_uverbs_open_qp and ib_open_qp. The field for a PD names the domain.
func openQP(c *Command) {
	req := request[abi.OpenQP](c)
	domain := c.find(abi.ObjectXRCD, uint64(req.PDHandle))
	if c.Failed() {
		return
	}
	qp := as[*xrcDomain](domain).targets[ib.QPN(req.QPN)]
	c.Require(qp != nil && req.QPType == abi.QPTXRCTgt, syscall.EINVAL)
	if !c.Failed() {
		o := c.shareTarget(qp, domain, EventSource{}) // Linux gives this handle no event file
		respond(c, abi.CreateQPResp{QPHandle: o.handle, QPN: req.QPN})
	}
}
