package route

import (
	"cmp"
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// stop is a node on a path. Every question goes to it by directed route, since
// the tables under test may be the ones that are broken.
type stop struct {
	end   // whose Port is the one that the path arrived on
	route mad.Route
	node  mad.NodeInfo
	info  mad.PortInfo // of the port that has the LID
}

func (s *stop) String() string { return fmt.Sprintf("%q (LID %d)", s.Description, s.LID) }

func (s *stop) owns(lid ib.LID) bool { return lid>>s.info.LMC == s.LID>>s.info.LMC }

type tracer struct {
	ctx  context.Context
	port *umad.Port
}

func (t tracer) get(s *stop, a mad.Attribute, modifier uint32) error {
	return t.port.Get(t.ctx, umad.Target{Route: s.route}, a, modifier)
}

func (t tracer) visit(route mad.Route) (*stop, error) {
	var (
		s    = &stop{route: route}
		name mad.NodeDescription
	)
	for _, a := range []mad.Attribute{&s.node, &name, &s.info} {
		if err := t.get(s, a, 0); err != nil {
			return nil, err
		}
	}
	s.end = end{s.node.NodeType, s.node.NodeGUID, name.Description.String(), s.info.LID, s.node.LocalPort}
	return s, nil
}

func (r *report) trace(ctx context.Context, port *umad.Port) error {
	t := tracer{ctx, port}
	local, err := t.visit(nil)
	if err != nil {
		return err
	}
	source, err := t.walk(local, r.From, func(_, _ *stop, _ *mad.PortInfo, _ ib.Port) error { return nil })
	if err != nil {
		return fmt.Errorf("on the way from here to LID %d: %w", r.From, err)
	}
	if source.Type == ib.Switch {
		source.Port = 0
	}
	_, err = t.walk(source, r.To, func(from, to *stop, link *mad.PortInfo, out ib.Port) error {
		h := hop{From: from.end, To: to.end, VL: t.lane(from, out, r.SL), Width: link.LinkWidthActive}
		h.From.Port, h.Speed = out, manage.LinkSpeed(ctx, port, umad.Target{Route: from.route}, &from.node, out, link)
		if r.Hops = append(r.Hops, h); h.VL != nil && *h.VL == ib.ManagementVL {
			return fmt.Errorf("%v port %d maps SL %d to VL15, and so drops it", from, out, r.SL)
		}
		return nil
	})
	return err
}

func (t tracer) lane(s *stop, out ib.Port, sl ib.SL) *ib.VL {
	var table mad.SLtoVLMappingTable
	if s.info.CapabilityMask&mad.HasSLMapping == 0 || t.get(s, &table, mad.SLtoVLModifier(s.Port, out)) != nil {
		return nil
	}
	return &table.VLs[sl]
}

// walk follows the forwarding tables to the owner of lid, and calls crossed for each link.
func (t tracer) walk(at *stop, lid ib.LID, crossed func(from, to *stop, link *mad.PortInfo, out ib.Port) error) (*stop, error) {
	seen := map[ib.GUID]bool{}
	for start := at; !at.owns(lid); {
		switch {
		case at.Type != ib.Switch && at != start:
			return nil, fmt.Errorf("the path to LID %d ends at %v, which is not its owner", lid, at)
		case seen[at.GUID]:
			return nil, fmt.Errorf("the path to LID %d runs in a loop through %v", lid, at)
		}
		seen[at.GUID] = true
		out, err := t.outPort(at, lid)
		if err != nil {
			return nil, err
		}
		var link mad.PortInfo
		if err := t.get(at, &link, uint32(out)); err != nil {
			return nil, err
		}
		if link.State != ib.PortActive {
			return nil, fmt.Errorf("%v sends LID %d to port %d, which is %v", at, lid, out, link.State)
		}
		next, err := t.cross(at, out)
		if err != nil {
			return nil, err
		}
		if err := crossed(at, next, &link, out); err != nil {
			return nil, err
		}
		at = next
	}
	return at, nil
}

func (t tracer) outPort(s *stop, lid ib.LID) (ib.Port, error) {
	if s.Type != ib.Switch {
		return s.Port, nil
	}
	var (
		info  mad.SwitchInfo
		table mad.LinearForwardingTable
		size  = ib.LID(len(table.Ports))
		out   = mad.NoPort
	)
	err := t.get(s, &info, 0)
	if err == nil && lid <= info.LinearFDBTop {
		err = t.get(s, &table, uint32(lid/size))
		out = table.Ports[lid%size]
	}
	if out == mad.NoPort || out == 0 {
		err = cmp.Or(err, fmt.Errorf("%v has no route to LID %d", s, lid))
	}
	return out, err
}

func (t tracer) cross(from *stop, out ib.Port) (*stop, error) {
	last := len(from.route) - 1
	if from.Type == ib.Switch || last < 0 {
		return t.visit(from.route.Via(out))
	}
	// An adapter forwards no SMP, but its neighbour is where its own route came from.
	next, err := t.visit(from.route[:last])
	if err == nil {
		next.Port = from.route[last]
	}
	return next, err
}
