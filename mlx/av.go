package mlx

import "unsafe"

const avSize = 48

// AV is an address vector: the path of a datagram, as its WQE carries it.
type AV [avSize]byte

// Path is what goes into an [AV].
type Path struct {
	Rate uint8 // enum ibv_rate
	SL   uint8

	LID      uint16 // InfiniBand
	PathBits uint8  // InfiniBand

	Ethernet bool
	MAC      [6]byte
	UDPPort  uint16 // RoCE v2 source port

	Global       bool // the rest is a GRH, or RoCE's IP header
	GID          [16]byte
	SourceIndex  uint8
	HopLimit     uint8
	TrafficClass uint8
	FlowLabel    uint32
}

// adapterRates maps enum ibv_rate to the adapter's code for the next rate up. Zero is no limit.
var adapterRates = [256]uint8{
	2: 7, 3: 8, 4: 9, 5: 10, 6: 11, 7: 12, 8: 13, 9: 14, 10: 15, 11: 11, 12: 13, 13: 15, 15: 9, 16: 15, 19: 9, 20: 13,
}

// addressVector is struct mlx5_wqe_av. An [AV] is one with only the route filled in.
type addressVector struct {
	qkey  be32
	_     be32
	qpn   be32
	route route
}

// route is the part of an addressVector that leads to the peer's port.
type route struct {
	rateAndSL    uint8
	pathBits     uint8
	lid          be16 // on Ethernet, the UDP source port
	_            [4]byte
	mac          [6]byte
	trafficClass uint8
	hopLimit     uint8
	global       be32 // hasGRH, the source GID's index and the flow label
	gid          [16]byte
}

const (
	extendedAV = 1 << 31 // in addressVector.qpn (MLX5_EXTENDED_UD_AV)

	rateShift     = 4
	slMask        = 0xf
	priorityMask  = 0x7 // on Ethernet, which keeps it one bit up
	pathBitsMask  = 0x7f
	hasGRH        = 1 << 30
	gidIndexShift = 20
	flowLabelMask = 1<<gidIndexShift - 1
)

// AV encodes the path, as libmlx5's mlx5_create_ah does.
func (p *Path) AV() (av AV) {
	r := route{rateAndSL: adapterRates[p.Rate] << rateShift}
	global := uint32(p.SourceIndex)<<gidIndexShift | p.FlowLabel&flowLabelMask
	if p.Ethernet { // the header is always there, and hasGRH is reserved
		r.rateAndSL |= p.SL & priorityMask << 1
		r.lid, r.mac = toBE16(p.UDPPort), p.MAC
	} else {
		r.rateAndSL |= p.SL & slMask
		r.lid, r.pathBits = toBE16(p.LID), p.PathBits&pathBitsMask
		global |= hasGRH
	}
	if p.Global {
		r.trafficClass, r.hopLimit, r.global, r.gid = p.TrafficClass, p.HopLimit, toBE32(global), p.GID
	}
	viewOf[addressVector](av[:]).route = r
	return av
}

func (v *addressVector) set(to Datagram) {
	setPair(&v.qkey, to.QKey, 0)
	v.qpn = toBE32(to.QPN&mask24 | extendedAV)
	v.route = (*addressVector)(unsafe.Pointer(to.AV)).route
}
