package packet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// Both CRCs go on the wire low byte first. Their values here are those bytes
// read as a big-endian number, which is how Wireshark shows them.

// mask is the bits that the ICRC takes as ones, because a switch or a router
// may change them (7.8.1).
type mask struct {
	noLRH bool   // eight bytes of ones stand in for the LRH
	bits  []byte // from the first header through the BTH
}

var (
	ones     = []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	lrhBits  = []byte{0: 0xf0, 7: 0}                               // VL
	grhBits  = []byte{0x0f, 0xff, 0xff, 0xff, 7: 0xff, 39: 0}      // class, flow label, hop limit
	ipv4Bits = []byte{1: 0xff, 8: 0xff, 10: 0xff, 11: 0xff, 19: 0} // TOS, TTL, checksum
	udpBits  = []byte{6: 0xff, 7: 0xff}                            // checksum
	bthBits  = []byte{4: 0xff, 11: 0}                              // congestion bits

	globalMask = mask{true, slices.Concat(grhBits, bthBits)}
	lrhMask    = mask{false, slices.Concat(lrhBits, bthBits)}
	lrhGRHMask = mask{false, slices.Concat(ones, grhBits, bthBits)}
	ipv4Mask   = mask{true, slices.Concat(ipv4Bits, udpBits, bthBits)}
	ipv6Mask   = mask{true, slices.Concat(grhBits, udpBits, bthBits)}
)

// localMask returns the mask for a packet that begins with its LRH.
func localMask(packet []byte) mask {
	if NextHeader(packet[1]&3) == NextGRH {
		return lrhGRHMask
	}
	return lrhMask
}

// icrc returns the invariant CRC of a packet, whose last four bytes are its place.
func icrc(packet []byte, m mask) uint32 {
	covered := packet[:len(packet)-icrcSize]
	head := slices.Clone(covered[:min(len(covered), len(m.bits))])
	for i := range head {
		head[i] |= m.bits[i]
	}
	var crc uint32
	if m.noLRH {
		crc = crc32.ChecksumIEEE(ones)
	}
	crc = crc32.Update(crc, crc32.IEEETable, head)
	return bits.ReverseBytes32(crc32.Update(crc, crc32.IEEETable, covered[len(head):]))
}

// seal stores a packet's ICRC in its last four bytes, if it has a BTH.
func seal(packet []byte, m mask) {
	if len(packet) >= len(m.bits)+icrcSize {
		binary.BigEndian.PutUint32(packet[len(packet)-icrcSize:], icrc(packet, m))
	}
}

// vcrcTables[n] has the CRC of each byte when n zeros follow it, so that eight bytes take one step.
var vcrcTables = func() (tables [8][256]uint16) {
	const polynomial = 0xd008 // x^16 + x^12 + x^3 + x + 1, low bit first
	for b := range 256 {
		crc := uint16(b)
		for n := range tables {
			for range 8 {
				crc = crc>>1 ^ (crc&1)*polynomial
			}
			tables[n][b] = crc
		}
	}
	return tables
}()

// vcrc returns the variant CRC of a packet, from its LRH through its ICRC (7.8.2).
func vcrc(packet []byte) uint16 {
	crc, t := uint16(0xffff), &vcrcTables
	for ; len(packet) >= len(t); packet = packet[len(t):] {
		b := (*[len(t)]byte)(packet)
		crc = t[5][b[2]] ^ t[4][b[3]] ^ t[3][b[4]] ^ t[2][b[5]] ^ t[1][b[6]] ^ t[0][b[7]] ^ (t[7][b[0]^byte(crc)] ^ t[6][b[1]^byte(crc>>8)])
	}
	for _, b := range packet {
		crc = crc>>8 ^ t[0][byte(crc)^b]
	}
	return bits.ReverseBytes16(^crc)
}

// ErrCRC is matched by the error for a packet whose ICRC or VCRC is wrong.
var ErrCRC = errors.New("bad CRC")

// invariant returns the bytes of p from the first that the ICRC covers through
// the ICRC, and their mask. It returns no bytes if p has no BTH.
func invariant(p gopacket.Packet) ([]byte, mask) {
	var start, at int
	var m mask
	for _, layer := range p.Layers() {
		switch layer := layer.(type) {
		case *LRH:
			start, m = at, localMask(layer.contents)
		case *GRH:
			start, m = at, globalMask
		case *layers.IPv4:
			start, m = at, ipv4Mask
			if options := len(layer.Contents) - len(ipv4Bits); options > 0 {
				m.bits = slices.Insert(slices.Clone(m.bits), len(ipv4Bits), make([]byte, options)...)
			}
		case *layers.IPv6:
			start, m = at, ipv6Mask
		case *BTH:
			if end := at + bthSize + len(layer.payload) + int(layer.Pad) + icrcSize; end <= len(p.Data()) {
				return p.Data()[start:end], m
			}
		}
		at += len(layer.LayerContents())
	}
	return nil, m
}

// Verify checks the CRCs of a decoded packet. One that was cut short, or is no
// RDMA packet, has none to fail.
func Verify(p gopacket.Packet) error {
	packet, m := invariant(p)
	if packet == nil || p.Metadata().Truncated {
		return nil
	}
	if got, want := binary.BigEndian.Uint32(packet[len(packet)-icrcSize:]), icrc(packet, m); got != want {
		return fmt.Errorf("%w: the ICRC is 0x%08x and should be 0x%08x", ErrCRC, got, want)
	}
	if h, ok := p.Layers()[0].(*LRH); ok && len(p.Data()) >= 4*int(h.Words)+vcrcSize {
		if want := vcrc(p.Data()[:4*int(h.Words)]); h.VCRC != want {
			return fmt.Errorf("%w: the VCRC is 0x%04x and should be 0x%04x", ErrCRC, h.VCRC, want)
		}
	}
	return nil
}
