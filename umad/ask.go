package umad

import (
	"cmp"
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Get reads an attribute of subnet, performance or vendor management into a. What a
// holds is sent along, which is how counters select their port. A
// [mad.ClassPortInfo] is asked of the performance agent.
func (p *Port) Get(ctx context.Context, from Target, a mad.Attribute, modifier uint32) error {
	return p.ask(ctx, from, mad.Get, a, modifier)
}

// Set writes an attribute, and replaces a with what the node then holds.
func (p *Port) Set(ctx context.Context, to Target, a mad.Attribute, modifier uint32) error {
	return p.ask(ctx, to, mad.Set, a, modifier)
}

func (p *Port) ask(ctx context.Context, to Target, method mad.Method, a mad.Attribute, modifier uint32) error {
	call, err := p.start(ctx, to, method, a, modifier)
	if err != nil {
		return err
	}
	return call.waitFor(ctx, a)
}

func (c *Call) waitFor(ctx context.Context, a mad.Attribute) error {
	answer, err := c.Wait(ctx)
	if err != nil {
		return err
	}
	if err := a.Decode(answer.Data()); err != nil {
		return c.agent.describe(c.request, c.to, err)
	}
	return nil
}

func (p *Port) start(ctx context.Context, to Target, method mad.Method, a mad.Attribute, modifier uint32) (*Call, error) {
	layout := a.Layout()
	class := cmp.Or(layout.Class, mad.ClassPerformance)
	switch {
	case layout.ID == 0 || class != mad.ClassSubnet && class != mad.ClassPerformance && class != mad.ClassMellanox:
		return nil, fmt.Errorf("%s is no attribute of subnet or performance management", layout.Name)
	case to.LID != 0:
	case class != mad.ClassSubnet:
		return nil, fmt.Errorf("%s cannot be asked by directed route; give a LID", layout.Name)
	case len(to.Route) > mad.MaxHops:
		return nil, fmt.Errorf("%v has more than %d hops", to, mad.MaxHops)
	case len(to.Route) > 0 && p.Number() != 0 && to.Route[0] != p.Number():
		return nil, fmt.Errorf("%v does not leave by %v; it must start 0,%d", to, p, p.Number()) // as Linux's smi_handle_dr_smp_send demands
	default:
		class = mad.ClassDirected
	}
	m := mad.New(class, method, a, modifier)
	if class == mad.ClassDirected {
		m.SetRoute(to.Route)
	}
	if class.IsSubnet() {
		m.SetMKey(p.config.MKey)
	}
	return p.send(ctx, to.LID, m)
}

// Violations is a set of a port's counters of packets with a wrong key.
type Violations uint8

// The violation counters.
const (
	PKeyViolations Violations = 1 << iota
	QKeyViolations
)

// ResetViolations zeroes counters of the local port, and changes nothing else.
func (p *Port) ResetViolations(ctx context.Context, which Violations) error {
	var info mad.PortInfo
	if err := p.Get(ctx, Target{}, &info, uint32(p.Number())); err != nil {
		return err
	}
	info = info.Unchanged()
	for i, counter := range []*uint16{&info.PKeyViolations, &info.QKeyViolations} {
		if which&(1<<i) != 0 {
			*counter = 0
		}
	}
	return p.Set(ctx, Target{}, &info, uint32(p.Number()))
}
