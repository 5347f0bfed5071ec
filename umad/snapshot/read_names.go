package snapshot

import (
	"context"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// trySA asks for the local port's own record. A manager can answer SMInfo, and still serve no host.
func (r *reader) trySA(ctx context.Context) error {
	local := r.Ports[r.Local.Addressed()]
	for at, p := range r.All() {
		if p.Manager != nil && p.Manager.State == mad.SMMaster && local != nil && at.LID == local.Info.SMLID {
			if _, err := sa.Get(ctx, &sa.Client{Port: r.local}, mad.NodeRecord{LID: local.Info.LID}); err != nil {
				p.SAError = err.Error()
			}
		}
	}
	return nil
}

// nameSilentNodes asks the SA what it last saw behind each port that led to no answer.
func (r *reader) nameSilentNodes(ctx context.Context) error {
	client := &sa.Client{Port: r.local}
	for _, flaw := range r.Flaws {
		at := flaw.Port
		if flaw.Kind != topo.LeftOut || at.Addressed().LID == 0 {
			continue
		}
		links, err := sa.Table(ctx, client, mad.LinkRecord{FromLID: at.Addressed().LID, FromPort: at.Number})
		if err != nil {
			return context.Cause(ctx) // the names are not worth a timeout each
		}
		if len(links) != 1 || links[0].ToLID == 0 {
			continue
		}
		if node, err := sa.Get(ctx, client, mad.NodeRecord{LID: links[0].ToLID}); err == nil {
			r.Ports[at].Behind = &FarEnd{node.NodeInfo.NodeGUID, node.NodeDescription.Description.String(), links[0].ToPort}
		}
	}
	return nil
}

// nameFlappingPeers tries again to cross each link that was down during the walk,
// and has been up since.
func (r *reader) nameFlappingPeers(ctx context.Context) error {
	for at, p := range r.All() {
		if moved, _ := p.Moved(); at.Peer != nil || moved.Values[inspect.LinkDowned].N == 0 {
			continue
		}
		there := r.beyond(at)
		info, name := new(mad.NodeInfo), new(mad.NodeDescription)
		r.batch.Get(there, info, 0, func(err error) {
			if err == nil {
				r.batch.Get(there, name, 0, func(error) { p.Behind = &FarEnd{info.NodeGUID, name.Description.String(), info.LocalPort} })
			}
		})
	}
	return r.batch.Run(ctx)
}
