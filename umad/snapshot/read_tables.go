package snapshot

import (
	"context"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// ok notes a node's first failure, and reports whether there is none in err.
func (r *reader) ok(n *topo.Node, err error) bool {
	if err != nil && !r.failed[n] {
		r.failed[n] = true
		r.Flaws = append(r.Flaws, topo.Flaw{Kind: topo.Unread, Port: &n.Ports[0], Reason: err.Error()})
	}
	return err == nil
}

// readTables asks by directed route for all that the nodes were configured with.
func (r *reader) readTables(ctx context.Context) error {
	var done, total int
	finish := func(n *topo.Node, err error) bool {
		done++
		r.config.Progress("reading tables", done, total)
		return r.ok(n, err)
	}
	for at, p := range r.All() {
		live := r.live[at]
		if r.failed[at.Node] {
			continue
		}
		if at.Number == 0 {
			total++
			live.Node.GetForwarding(r.batch, func(table []ib.Port, err error) {
				if finish(at.Node, err) {
					r.Nodes[at.Node].Forwarding = table
				}
			})
		}
		if hasPKeys(at, p) {
			total++
			live.GetPKeys(r.batch, func(keys []ib.PKey, err error) {
				if finish(at.Node, err) {
					p.PKeys = append([]ib.PKey{}, slices.DeleteFunc(keys, func(k ib.PKey) bool { return k.Partition() == 0 })...)
				}
			})
		}
		if at.Peer != nil {
			r.getLanes(at, 1)
		}
		if at == at.Addressed() && p.Info.CapabilityMask&mad.IsSM != 0 {
			info := new(mad.SMInfo)
			r.batch.Get(live.Node.Target, info, 0, func(err error) {
				if err == nil { // otherwise the capability alone shows that a manager hangs
					info.SMKey, p.Manager = 0, info
				}
			})
		}
	}
	return r.batch.Run(ctx)
}

func hasPKeys(at *topo.Port, p *Port) bool {
	if at.Peer == nil {
		return false
	}
	enforces := p.Info.PartitionEnforcementInbound || p.Info.PartitionEnforcementOutbound
	return at.Node.Type != ib.Switch || enforces && at.Peer.Node.Type != ib.Switch
}

// getLanes asks for a port's SL-to-VL tables that are not known yet, up to so many.
func (r *reader) getLanes(out *topo.Port, most int) {
	p := r.Ports[out]
	if p == nil || r.failed[out.Node] {
		return
	}
	var inPorts []ib.Port
	for in := range out.Node.Linked() {
		if _, known := p.SLtoVL[in.Number]; in != out && !known && len(inPorts) < most {
			inPorts = append(inPorts, in.Number)
		}
	}
	if out.Node.Type != ib.Switch {
		inPorts = []ib.Port{0}
	}
	if inPorts == nil {
		return
	}
	r.live[out].GetSLtoVL(r.batch, inPorts, func(tables []mad.SLtoVLMappingTable, err error) {
		if r.ok(out.Node, err) && p.SLtoVL == nil {
			p.SLtoVL = map[ib.Port]mad.SLtoVLMappingTable{}
		}
		for i, table := range tables {
			p.SLtoVL[inPorts[i]] = table
		}
	})
}

// readLoopLanes reads what decides whether a circle of routes is a credit loop:
// the SLs of the paths, and the VLs that they map to. A switch has a table for
// each pair of ports, so reading all would take several times the rest of a snapshot.
func (r *reader) readLoopLanes(ctx context.Context) error {
	routes := r.Routes()
	circular := routes.Walk(func(Break) {}).circular()
	if circular == nil {
		return nil
	}
	for i, out := range routes.channels {
		if circular[i] {
			r.getLanes(out, out.Node.NumPorts())
		}
	}
	if err := r.batch.Run(ctx); err != nil {
		return err
	}
	client := &sa.Client{Port: r.local}
	for _, leaf := range routes.leaves {
		paths, err := sa.Table(ctx, client, mad.PathRecord{SLID: leaf.hosts[0].LID})
		if err != nil {
			return context.Cause(ctx) // without an SA every path counts as SL 0
		}
		var levels []ib.SL
		for _, path := range paths {
			if path.SL != 0 && path.DLID <= ib.MaxUnicastLID {
				levels = append(levels, make([]ib.SL, max(int(path.DLID)+1-len(levels), 0))...)
				levels[path.DLID] = path.SL
			}
		}
		r.Nodes[leaf.node].PathSLs = levels
	}
	return nil
}
