package measure

import (
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	packetOverhead = 8 + 12 + 4 + 2 // LRH, BTH and both CRCs
	weightUnit     = 64
	highLimitUnit  = 4096
	noHighLimit    = 255
)

// predict returns the share of each SL if all that can pass keep the
// bottleneck busy with full packets. SLs on one VL split it evenly.
func (p path) predict(levels []ib.SL, mtu int) map[ib.SL]float64 {
	h, size := p.bottleneck(), mtu+packetOverhead
	users := map[ib.VL][]ib.SL{}
	for _, sl := range levels {
		if p.obstacle(sl) == "" {
			users[h.vls[sl]] = append(users[h.vls[sl]], sl)
		}
	}
	high, highTotal := packetsPerRound(h.High, users, size)
	low, lowTotal := packetsPerRound(h.Low, users, size)

	// After each burst from the high table, the low one sends one packet.
	burst := float64(max(ceilDiv(int(h.HighLimit)*highLimitUnit, size), 1))
	highShare := burst / (burst + 1)
	switch {
	case highTotal == 0:
		highShare = 0
	case lowTotal == 0 || h.HighLimit == noHighLimit:
		highShare = 1
	}
	shares := map[ib.SL]float64{}
	for vl, sls := range users {
		share := highShare*high[vl]/max(highTotal, 1) + (1-highShare)*low[vl]/max(lowTotal, 1)
		for _, sl := range sls {
			shares[sl] = share / float64(len(sls))
		}
	}
	return shares
}

// packetsPerRound counts what the busy VLs send in one round of a table. A
// packet may start while any weight is left, so weights round up.
func packetsPerRound(table []mad.VLArbEntry, busy map[ib.VL][]ib.SL, size int) (byVL map[ib.VL]float64, total float64) {
	byVL = map[ib.VL]float64{}
	for _, e := range table {
		if busy[e.VL] != nil {
			packets := float64(ceilDiv(int(e.Weight), ceilDiv(size, weightUnit)))
			byVL[e.VL] += packets
			total += packets
		}
	}
	return byVL, total
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
