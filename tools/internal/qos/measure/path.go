package measure

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// hop is a port that the flows leave by.
type hop struct {
	name      string
	gbps      float64
	vls       [ib.MaxSL + 1]ib.VL
	highLimit uint8
	high, low []mad.VLArbEntry
}

// path is the hops from the client to the server.
type path []hop

func dataGbps(width ib.Width, speed ib.Speed) float64 {
	return float64(width.Lanes()) * speed.DataGbps()
}

// trace reads the tables of each hop from a local port to a LID.
func trace(ctx context.Context, h host.Host, device string, number ib.Port, lid ib.LID) (path, error) {
	port, err := umad.Open(h, umad.Config{Device: device, Port: number})
	if err != nil {
		return nil, err
	}
	defer port.Close()
	var hops path
	for at := (umad.Target{}); len(hops) < mad.MaxHops; {
		var (
			node mad.NodeInfo
			lft  mad.LinearForwardingTable
		)
		if err := port.Get(ctx, at, &node, 0); err != nil {
			return nil, err
		}
		out, block := node.LocalPort, ib.LID(len(lft.Ports))
		if node.NodeType == ib.Switch {
			if err := port.Get(ctx, at, &lft, uint32(lid/block)); err != nil {
				return nil, err
			}
			out = lft.Ports[lid%block]
		} else if len(hops) > 0 {
			return hops, nil
		}
		next, err := readHop(ctx, port, at, &node, out)
		if err != nil {
			return nil, err
		}
		hops, at.Route = append(hops, next), at.Route.Via(out)
	}
	return nil, fmt.Errorf("the path to LID %d runs in a loop", lid)
}

func readHop(ctx context.Context, port *umad.Port, at umad.Target, node *mad.NodeInfo, out ib.Port) (hop, error) {
	var (
		name  mad.NodeDescription
		info  mad.PortInfo
		lanes mad.SLtoVLMappingTable
		err   error
	)
	get := func(a mad.Attribute, modifier uint32) {
		if err == nil {
			err = port.Get(ctx, at, a, modifier)
		}
	}
	table := func(block, length uint8) (entries []mad.VLArbEntry) {
		for ; len(entries) < min(int(length), 64); block++ {
			var part mad.VLArbitrationTable
			get(&part, mad.VLArbModifier(out, block))
			entries = append(entries, part.Entries[:]...)
		}
		return entries[:min(int(length), len(entries))]
	}
	get(&name, 0)
	get(&info, uint32(out))
	if info.VLCap.Count() == 1 { // it has no tables
		info.VLArbHighCap, info.VLArbLowCap = 0, 0
	} else {
		get(&lanes, mad.SLtoVLModifier(node.LocalPort, out))
	}
	speed := manage.LinkSpeed(ctx, port, at, node, out, &info)
	h := hop{
		name: fmt.Sprintf("%s port %d", name.Description, out), gbps: dataGbps(info.LinkWidthActive, speed),
		vls: lanes.VLs, highLimit: info.VLHighLimit,
		high: table(mad.VLArbHighBlock, info.VLArbHighCap), low: table(mad.VLArbLowBlock, info.VLArbLowCap),
	}
	if len(h.high)+len(h.low) == 0 {
		h.low = []mad.VLArbEntry{{VL: 0, Weight: 1}}
	}
	return h, err
}

// bottleneck returns the first of the slowest hops, where the flows queue.
func (p path) bottleneck() *hop {
	slowest := slices.MinFunc(p, func(a, b hop) int { return cmp.Compare(a.gbps, b.gbps) })
	return &slowest
}

// obstacle returns why an SL cannot pass, or "".
func (p path) obstacle(sl ib.SL) string {
	for _, h := range p {
		vl := h.vls[sl]
		if vl == ib.ManagementVL {
			return fmt.Sprintf("%s maps it to VL15, which drops it", h.name)
		}
		if !slices.ContainsFunc(slices.Concat(h.high, h.low), func(e mad.VLArbEntry) bool { return e.VL == vl && e.Weight != 0 }) {
			return fmt.Sprintf("%s maps it to VL%d, which has no weight in the arbitration tables", h.name, vl)
		}
	}
	return ""
}
