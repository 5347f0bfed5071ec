package agents

import (
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// linkGrace lets the answer to a Set leave before the Set takes its link down.
const linkGrace = 10 * time.Microsecond

// Capabilities2 is the second capability mask of every InfiniBand end port.
const Capabilities2 = mad.HasWidth2x | mad.HasHDR | mad.HasNDR | mad.HasExtendedSpeeds2 | mad.HasXDR

func vlCode(count uint8) mad.VLs { return mad.VLs(bits.Len8(count)) }

func (r *request) portInfo() mad.Status {
	p := r.selected(ib.Port(r.modifier))
	if p == nil {
		return mad.StatusInvalidValue
	}
	status := mad.StatusOK
	if r.set {
		var set mad.PortInfo
		_ = set.Decode(r.data)
		if acceptable(p, &set) && (p == r.end || !p.IsEndPort()) {
			r.apply(p, &set)
		} else {
			status = mad.StatusInvalidValue
		}
	}
	info := r.describe(p)
	info.Encode(r.data)
	return status
}

// bestRate returns what a port supports. A fault that slows its link leaves that as it is.
func bestRate(p *fabric.Port) fabric.LinkConfig {
	if p.Link == nil {
		return fabric.LinkConfig{Width: p.Width, Speed: p.Speed}
	}
	return p.Link.Config()
}

func (r *request) describe(p *fabric.Port) mad.PortInfo {
	kept := r.state(p)
	best := bestRate(p)
	widths := mad.Widths(ib.Width1x | best.Width | p.Width)
	info := mad.PortInfo{
		LocalPort: r.in.Number, State: p.State, PhysState: p.Phys, LinkDownDefaultState: ib.PhysPolling,
		LinkWidthEnabled: widths, LinkWidthSupported: widths, LinkWidthActive: p.Width,
		NeighborMTU: p.MTU, MTUCap: fabric.MaxMTU,
		VLCap: vlCode(fabric.DataVLs), OperationalVLs: vlCode(p.OperationalVLs),
		VLHighLimit: p.Arbiter.HighLimit, VLArbHighCap: fabric.ArbitrationCap, VLArbLowCap: fabric.ArbitrationCap,
		LocalPhysErrors: kept.physErrors, OverrunErrors: kept.overrunErrors,
	}
	var running mad.PortInfo
	running.SetSpeed(p.Speed)
	info.SetSpeed(best.Speed)
	info.LinkSpeedActive, info.LinkSpeedExtActive, info.LinkSpeedExtActive2 = running.LinkSpeedActive, running.LinkSpeedExtActive, running.LinkSpeedExtActive2
	if !p.IsEndPort() {
		info.HOQLife, info.VLStallCount = ib.Timeout(p.HeadOfQueue), kept.stallCount
		return info
	}
	if p.Number == 0 && !p.Node.EnhancedPort0 {
		info.VLArbHighCap, info.VLArbLowCap = 0, 0
	}
	info.GIDPrefix, info.LID, info.LMC = mad.Hex64(p.GIDPrefix), p.LID, p.LMC
	info.SMLID, info.SMSL, info.SubnetTimeout = p.SMLID, p.SMSL, p.SubnetTimeout
	info.CapabilityMask = mad.Capabilities(p.Capabilities) &^ mad.IsSMDisabled // which only the driver adds
	info.CapabilityMask2 = Capabilities2
	info.PKeyViolations, info.QKeyViolations = p.PKeyViolations, p.QKeyViolations
	info.GUIDCap, info.ResponseTime = fabric.GUIDCap, responseTime
	info.MKeyLeasePeriod, info.MKeyProtectBits, info.MKeyViolations = r.mKeyLease, r.mKeyProtection, r.mKeyViolations
	if r.trusted || r.mKeyProtection == 0 {
		info.MKey = r.mKey
	}
	return info
}

// acceptable reports whether a Set asks only for what the port can do.
func acceptable(p *fabric.Port, set *mad.PortInfo) bool {
	if p.IsEndPort() && (set.LID > ib.MaxUnicastLID || set.SMLID > ib.MaxUnicastLID) {
		return false
	}
	if p.Number == 0 && !p.Node.EnhancedPort0 {
		return true // the rest does not apply to it
	}
	state := set.State == 0 || set.State == ib.PortDown ||
		set.State == ib.PortArmed && p.State == ib.PortInit && p.ArmingFaults == 0 ||
		set.State == ib.PortActive && p.State == ib.PortArmed
	return state && set.PhysState <= ib.PhysDisabled &&
		set.OperationalVLs <= vlCode(fabric.DataVLs) && set.NeighborMTU.Bytes() != 0
}

func (r *request) apply(p *fabric.Port, set *mad.PortInfo) {
	var change fabric.Change
	if p.IsEndPort() {
		change = r.applyAddress(p, set)
	} else {
		p.HeadOfQueue = uint8(set.HOQLife)
	}
	if p.Number == 0 && !p.Node.EnhancedPort0 {
		p.Changed(change)
		return
	}
	kept := r.state(p)
	kept.stallCount, kept.physErrors, kept.overrunErrors = set.VLStallCount, set.LocalPhysErrors, set.OverrunErrors
	p.MTU, p.Arbiter.HighLimit = set.NeighborMTU, set.VLHighLimit
	if set.OperationalVLs != 0 {
		p.OperationalVLs = uint8(set.OperationalVLs.Count())
	}
	p.Changed(change)
	if set.State > ib.PortInit {
		p.SetState(set.State)
	}
	if phys := set.PhysState; p.Number != 0 && (phys != 0 || set.State == ib.PortDown) {
		p.Node.Fabric.Clock.After(&clock.Event{Fire: func() { restart(p, phys) }}, linkGrace)
	}
}

func restart(p *fabric.Port, phys ib.PhysState) {
	wasUp := p.Phys == ib.PhysLinkUp
	if phys != 0 {
		p.SetEnabled(phys != ib.PhysDisabled)
	}
	if wasUp {
		p.Link.Retrain()
	}
}

func (r *request) applyAddress(p *fabric.Port, set *mad.PortInfo) (change fabric.Change) {
	lmc := set.LMC
	if p.Number == 0 && !p.Node.EnhancedPort0 {
		lmc = 0
	}
	if p.LID != set.LID || p.LMC != lmc {
		change |= fabric.LIDChanged
	}
	if p.SMLID != set.SMLID || p.SMSL != set.SMSL {
		change |= fabric.SMChanged
	}
	if p.GIDPrefix != uint64(set.GIDPrefix) {
		change |= fabric.GIDsChanged
	}
	if set.ClientReregister {
		change |= fabric.Reregister
	}
	p.LID, p.LMC, p.SMLID, p.SMSL = set.LID, lmc, set.SMLID, set.SMSL
	p.GIDPrefix, p.SubnetTimeout = uint64(set.GIDPrefix), set.SubnetTimeout
	p.PKeyViolations, p.QKeyViolations = set.PKeyViolations, set.QKeyViolations
	r.mKey, r.mKeyLease, r.mKeyProtection, r.mKeyViolations = set.MKey, set.MKeyLeasePeriod, set.MKeyProtectBits, set.MKeyViolations
	return change
}

// mellanoxPortInfo tells FDR10 from QDR. A link's speed is its cable's, so a
// Set changes nothing.
func (r *request) mellanoxPortInfo() mad.Status {
	p := r.selected(ib.Port(r.modifier))
	if p == nil {
		return mad.StatusInvalidValue
	}
	var info mad.MellanoxPortInfo
	if p.Speed == ib.FDR10 || bestRate(p).Speed == ib.FDR10 {
		info.LinkSpeedSupported, info.LinkSpeedEnabled = 1, 1
	}
	if p.Speed == ib.FDR10 {
		info.LinkSpeedActive = 1
	}
	clear(r.data)
	info.Encode(r.data)
	return mad.StatusOK
}
