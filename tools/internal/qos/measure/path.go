package measure

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// hop is a port that the flows leave by.
type hop struct {
	*inspect.QoS
	name string
	gbps float64
	vls  [ib.MaxSL + 1]ib.VL
}

// path is the hops from the client to the server.
type path []hop

// trace reads the tables of each hop from a local port to a LID.
func trace(ctx context.Context, env *cli.Env, device string, number ib.Port, lid ib.LID) (hops path, err error) {
	port, err := umad.Open(env.Host, umad.Config{Device: device, Port: number})
	if err != nil {
		return nil, err
	}
	defer port.Close()
	local, err := port.Active()
	if err != nil {
		return nil, err
	}
	links, err := inspect.Trace(ctx, port, umad.Target{LID: local.LID}, lid, env.Names)
	if err != nil {
		return nil, err
	}
	for _, link := range links {
		next := hop{name: fmt.Sprintf("%s port %d", link.From.Node.Description, link.From.Number), gbps: link.Rate().DataGbps()}
		if next.QoS, err = link.From.ReadQoS(ctx, link.In); err != nil {
			return nil, err
		}
		if next.SLtoVL != nil {
			next.vls = next.SLtoVL[0].VLs
		}
		if !next.Arbitrates() { // the prediction then gives VL 0 the whole link
			next.High, next.Low = nil, []mad.VLArbEntry{{VL: 0, Weight: 1}}
		}
		hops = append(hops, next)
	}
	return hops, nil
}

// bottleneck returns the first of the slowest hops, where the flows queue.
func (p path) bottleneck() *hop {
	slowest := slices.MinFunc(p, func(a, b hop) int { return cmp.Compare(a.gbps, b.gbps) })
	return &slowest
}

// obstacle returns why an SL cannot pass, or "".
func (p path) obstacle(sl ib.SL) string {
	for _, h := range p {
		if obstacle := h.Obstacle(h.vls[sl]); obstacle != inspect.NoObstacle {
			return fmt.Sprintf("%s maps it to VL%d, which %s", h.name, h.vls[sl], obstacle)
		}
	}
	return ""
}
