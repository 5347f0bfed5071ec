package packet

import (
	"errors"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// Frame is one packet as it crossed one link.
type Frame struct {
	Time   time.Time
	First  gopacket.LayerType // [LayerTypeLRH], or such as layers.LayerTypeEthernet
	Data   []byte
	Length int // on the wire, if a capture kept less than that
}

// Decode cuts the frame into layers, which share its bytes. A mirrored frame
// begins with a [Tunnel].
func (f Frame) Decode() gopacket.Packet {
	s := scan(f)
	var first gopacket.Decoder = f.First
	if s.tunnel.kind != "" {
		first = s.tunnel
	}
	p := gopacket.NewPacket(f.Data, first, gopacket.NoCopy)
	if p.Layer(LayerTypeBTH) == nil { // gopacket takes some whole frames of other protocols for cut ones
		p.Metadata().Truncated = s.Cut || s.end > len(f.Data) || s.Control == nil && f.Length > len(f.Data)
	}
	p.Metadata().CaptureInfo = gopacket.CaptureInfo{Timestamp: f.Time, CaptureLength: len(f.Data), Length: f.wireLength()}
	return p
}

func (f Frame) wireLength() int { return max(f.Length, len(f.Data)) }

// String returns the frame's [Summary].
func (f Frame) String() string { return Summary(f.Decode()) }

// Serialize joins layers, outermost first, into a frame. It fills in lengths,
// the pad and every checksum but UDP's, which RoCE leaves at zero.
func Serialize(all ...gopacket.SerializableLayer) (Frame, error) {
	if len(all) == 0 {
		return Frame{}, errors.New("a packet needs at least one layer")
	}
	const headers = 128
	b := gopacket.NewSerializeBufferExpectedSize(headers, 16)
	for i := len(all) - 1; i >= 0; i-- {
		kind := all[i].LayerType()
		err := all[i].SerializeTo(b, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: kind != layers.LayerTypeUDP})
		switch {
		case err != nil:
			return Frame{}, err
		case i+2 >= len(all) || all[i+2].LayerType() != LayerTypeBTH:
		case kind == layers.LayerTypeIPv4:
			seal(b.Bytes(), ipv4Mask)
		case kind == layers.LayerTypeIPv6:
			seal(b.Bytes(), ipv6Mask)
		}
	}
	return Frame{First: all[0].LayerType(), Data: b.Bytes()}, nil
}
