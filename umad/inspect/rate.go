package inspect

import (
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Rate is the width and the speed at which a link runs.
type Rate struct {
	Width ib.Width
	Speed ib.Speed
}

// Gbps returns the rate by which the link is sold, or 0 if a code is unknown.
func (r Rate) Gbps() float64 { return float64(r.Width.Lanes()) * r.Speed.Gbps() }

// DataGbps returns what is left for packets after the line code.
func (r Rate) DataGbps() float64 { return float64(r.Width.Lanes()) * r.Speed.DataGbps() }

// LinkRate returns the rate of a link from the views of its two ends, in either
// order. An end that knows no rate does not count.
//
// Only Mellanox's nodes can tell FDR10 from QDR, so one such end is believed.
// Otherwise the lower view holds: an extended speed needs the capability at both
// ends (get_max_msg in rdma-core's ibdiag_common.c).
func LinkRate(a, b Rate) Rate {
	switch {
	case b.Gbps() == 0:
		return a
	case a.Gbps() == 0:
		return b
	}
	link := Rate{a.Width, min(a.Speed, b.Speed)}
	if link.Speed == ib.QDR && max(a.Speed, b.Speed) == ib.FDR10 {
		link.Speed = ib.FDR10
	}
	if b.Width.Lanes() < a.Width.Lanes() {
		link.Width = b.Width
	}
	return link
}

// getRate works out p.Rate from p.Info, which may take one more request.
func (p *Port) getRate(batch *umad.Batch, done func()) {
	// A port that is Down may report anything but its states (C14-24.2.1).
	if p.Number != 0 && p.Info.State > ib.PortDown {
		p.Rate = Rate{p.Info.LinkWidthActive, p.speed()}
	}
	if p.Rate.Speed != ib.QDR || p.Node.Info.VendorID != mad.VendorMellanox {
		done()
		return
	}
	vendor := new(mad.MellanoxPortInfo)
	batch.Get(p.Node.Target, vendor, uint32(p.Number), func(err error) {
		if err == nil && vendor.IsFDR10() { // chips older than FDR10 refuse
			p.Rate.Speed = ib.FDR10
		}
		done()
	})
}

// speed reads only those fields of the extended speeds that the capabilities
// make valid (ibnd_get_agg_linkspeedext in rdma-core).
func (p *Port) speed() ib.Speed {
	info, home := p.Info, p.home()
	if home.CapabilityMask&mad.HasExtendedSpeeds == 0 {
		info.LinkSpeedExtActive = 0
	}
	if home.CapabilityMask&mad.HasCapabilityMask2 == 0 || home.CapabilityMask2&mad.HasExtendedSpeeds2 == 0 {
		info.LinkSpeedExtActive2 = 0
	}
	return info.Speed()
}

// home returns the PortInfo that holds the port's capabilities.
func (p *Port) home() *mad.PortInfo {
	if p.Node.IsSwitch() {
		return &p.Node.Home
	}
	return &p.Info
}
