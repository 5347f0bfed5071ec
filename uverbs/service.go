package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Service is what one type of QP does on one device: its operations, its promises
// and its limits. [work.Service] describes each field.
type Service = work.Service

// Can reports whether the device has a type of QP, with all of the operations.
func (d *Device) Can(t QPType, ops ...Op) bool {
	s, err := d.service(t)
	return err == nil && d.offers(s) && d.describeService(s, PortAttrs{}).Has(ops...)
}

// Service describes a type of QP. If the device lacks it, the error says what to use in its place.
func (d *Device) Service(t QPType) (Service, error) {
	s, err := d.service(t)
	if err == nil && !d.offers(s) {
		err = d.lacks(t)
	}
	if err != nil {
		return Service{}, d.fail("describe "+t.String(), err)
	}
	port, err := d.Port(0)
	return d.describeService(s, port), err
}

// Services describes each type of QP that the device has.
func (d *Device) Services() (services []Service) {
	port, _ := d.Port(0) // a device that cannot answer has no sizes to tell
	for i := range d.offer.Services {
		if s := &d.offer.Services[i]; d.offers(s) {
			services = append(services, d.describeService(s, port))
		}
	}
	return services
}

// Service describes the QP's type on its device and port.
func (qp *QP) Service() Service {
	qp.mu.Lock()
	number := qp.attrs.Port
	qp.mu.Unlock()
	port, _ := qp.dev.Port(number) // as in Services
	return qp.dev.describeService(qp.service, port)
}

func (d *Device) offers(s *provider.Service) bool { return s.Type != XRCSend || d.attrs.XRC }

// describeService completes what a provider knows with what the kernel reports of every device.
func (d *Device) describeService(known *provider.Service, port PortAttrs) Service {
	s, a := known.Service, &d.attrs
	s.Ops = slices.DeleteFunc(slices.Clone(s.Ops), func(op Op) bool {
		return op.IsAtomic() && a.Atomics == AtomicsNone || (op == OpBind || op == OpInvalidate) && a.MaxMW == 0
	})
	s.Limits = d.limits(known)
	s.MaxSend = cmp.Or(s.MaxSend, port.MaxMessage)
	if s.Type == UD {
		s.MaxSend = int64(port.ActiveMTU.Bytes())
	}
	if slices.ContainsFunc(s.Ops, Op.HasRemote) {
		s.MaxRDMA = cmp.Or(s.MaxRDMA, port.MaxMessage)
	}
	return s
}

func (d *Device) limits(s *provider.Service) Capacity {
	a := &d.attrs
	return cmp.Or(s.Limits, Capacity{Sends: a.MaxQPWR, Recvs: a.MaxQPWR, SendBuffers: a.MaxSGE, RecvBuffers: a.MaxSGE})
}

// service returns what the device's provider says about a type of QP.
func (d *Device) service(t QPType) (*provider.Service, error) {
	if i := slices.IndexFunc(d.offer.Services, func(s provider.Service) bool { return s.Type == t }); i >= 0 {
		return &d.offer.Services[i], nil
	}
	return nil, cmp.Or(d.info.Err, d.lacks(t))
}

// lacks is the error for a type of QP that the device does not have.
func (d *Device) lacks(t QPType) error {
	var offered []QPType
	for i := range d.offer.Services {
		if d.offers(&d.offer.Services[i]) {
			offered = append(offered, d.offer.Services[i].Type)
		}
	}
	text := fmt.Sprintf("the type is %v, and the device has %v", t, offered)
	switch {
	case slices.Contains(offered, SRD) && slices.Contains([]QPType{RC, UC, XRCSend, XRCRecv}, t):
		text += "; use SRD, which is reliable but keeps no order, and names its peer in each request"
	case t == SRD && slices.Contains(offered, RC):
		text += "; SRD is EFA's, so use RC"
	}
	return missingType(text)
}

// missingType matches both EINVAL and errors.ErrUnsupported.
type missingType string

func (e missingType) Error() string { return syscall.EINVAL.Error() + ": " + string(e) }
func (missingType) Unwrap() []error { return []error{syscall.EINVAL, errors.ErrUnsupported} }
