package mlx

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

// AV encodes the path.
func (p *Path) AV() AV {
	var av AV
	var grhBit uint32 // reserved on Ethernet, where the header is always there
	if p.Ethernet {
		av[12] = adapterRates[p.Rate]<<4 | p.SL&7<<1
		be.PutUint16(av[14:], p.UDPPort)
		copy(av[20:], p.MAC[:])
	} else {
		av[12] = adapterRates[p.Rate]<<4 | p.SL&0xf
		av[13] = p.PathBits & 0x7f
		be.PutUint16(av[14:], p.LID)
		grhBit = 1 << 30
	}
	if p.Global {
		av[26], av[27] = p.TrafficClass, p.HopLimit
		be.PutUint32(av[28:], grhBit|uint32(p.SourceIndex)<<20|p.FlowLabel&0xfffff)
		copy(av[32:], p.GID[:])
	}
	return av
}

// putQueue writes the start of a WQE's address vector, which names the remote QP.
func (d Datagram) putQueue(wqe *block) {
	const extendedAV = 1 << 31
	put64(&wqe[16], uint64(d.QKey)<<32)
	*word(wqe[24:]) = swap32(d.QPN&mask24 | extendedAV)
}

// put writes the rest.
func (av *AV) put(wqe *block) {
	*(*[4]byte)(wqe[28:]) = [4]byte(av[12:])
	*(*segment)(wqe[32:]) = segment(av[16:])
	*(*segment)(wqe[48:]) = segment(av[32:])
}
