package inspect

import (
	"fmt"
	"math/bits"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Rate is the width and the speed at which a link runs.
type Rate struct {
	Width ib.Width
	Speed ib.Speed
}

func (r Rate) String() string { return fmt.Sprintf("%v %v", r.Width, r.Speed) }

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

// Rates is a set of widths and a set of speeds.
type Rates struct {
	Widths mad.Widths `json:"widths"`
	Speeds uint16     `json:"speeds"` // the sum of some [ib.Speed] values
}

// Best returns the widest width and the fastest speed that both sets hold, as
// iblinkinfo's "Could be" does. Either is zero if they share none.
func (r Rates) Best(other Rates) (best Rate) {
	for _, width := range [...]ib.Width{ib.Width1x, ib.Width2x, ib.Width4x, ib.Width8x, ib.Width12x} {
		if r.Widths&other.Widths&mad.Widths(width) != 0 {
			best.Width = width
		}
	}
	best.Speed = ib.Speed(1 << bits.Len16(r.Speeds&other.Speeds) >> 1)
	return best
}

// Supported returns what the port can run at. It holds FDR10 only if the link
// runs at that or at QDR, since only then is the port asked.
func (p *Port) Supported() Rates {
	i := p.validInfo()
	return Rates{i.LinkWidthSupported, speedSet(i.LinkSpeedSupported, p.vendor.LinkSpeedSupported, i.LinkSpeedExtSupported, i.LinkSpeedExtSupported2)}
}

// Enabled is like [Port.Supported], for what the port is allowed to run at.
func (p *Port) Enabled() Rates {
	i := p.validInfo()
	return Rates{i.LinkWidthEnabled, speedSet(i.LinkSpeedEnabled, p.vendor.LinkSpeedEnabled, i.LinkSpeedExtEnabled, i.LinkSpeedExtEnabled2)}
}

// speedSet joins the four fields in which a port lists speeds.
func speedSet(base mad.Speeds, vendor uint8, extended mad.ExtSpeeds, extended2 uint8) uint16 {
	return uint16(ib.Speed(base&7) | ib.Speed(vendor&1)*ib.FDR10 | ib.Speed(extended&15)*ib.FDR | ib.Speed(min(extended2, 1))*ib.XDR)
}

// getRate works out p.Rate from p.Info, which may take one more request.
func (p *Port) getRate(batch *umad.Batch, done func()) {
	// A port that is Down may report anything but its states (C14-24.2.1).
	if p.Number != 0 && p.Info.State > ib.PortDown {
		info := p.validInfo()
		p.Rate = Rate{info.LinkWidthActive, info.Speed()}
	}
	if p.Rate.Speed != ib.QDR || p.Node.Info.VendorID != mad.VendorMellanox {
		done()
		return
	}
	batch.Get(p.Node.Target, &p.vendor, uint32(p.Number), func(err error) {
		if err == nil && p.vendor.IsFDR10() { // chips older than FDR10 refuse
			p.Rate.Speed = ib.FDR10
		}
		done()
	})
}

// validInfo keeps only those fields of the extended speeds that the capabilities
// make valid (ibnd_get_agg_linkspeedext in rdma-core).
func (p *Port) validInfo() mad.PortInfo {
	info, home := p.Info, p.home()
	if home.CapabilityMask&mad.HasExtendedSpeeds == 0 {
		info.LinkSpeedExtActive, info.LinkSpeedExtSupported, info.LinkSpeedExtEnabled = 0, 0, 0
	}
	if home.CapabilityMask&mad.HasCapabilityMask2 == 0 || home.CapabilityMask2&mad.HasExtendedSpeeds2 == 0 {
		info.LinkSpeedExtActive2, info.LinkSpeedExtSupported2, info.LinkSpeedExtEnabled2 = 0, 0, 0
	}
	return info
}

// home returns the PortInfo that holds the port's capabilities.
func (p *Port) home() *mad.PortInfo {
	if p.Node.IsSwitch() {
		return &p.Node.Home
	}
	return &p.Info
}
