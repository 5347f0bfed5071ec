package packet

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// Wireshark reads InfiniBand only inside Endace's Extensible Record Format.
const (
	linkTypeERF layers.LinkType = 197

	erfHeaderSize    = 16
	erfExtensionSize = 8
	erfEthernetPad   = 2

	erfEthernet   = 2
	erfInfiniBand = 21
	erfMore       = 0x80 // in a type: an extension header follows
	erfVarying    = 0x04 // in the flags: records differ in length
)

// appendERF appends f as one record.
func appendERF(record []byte, f Frame) ([]byte, error) {
	var kind byte
	var pad int
	switch f.First {
	case LayerTypeLRH:
		kind = erfInfiniBand
	case layers.LayerTypeEthernet:
		kind, pad = erfEthernet, erfEthernetPad
	default:
		return nil, fmt.Errorf("a capture cannot hold a frame that begins with %v", f.First)
	}
	if erfHeaderSize+pad+f.wireLength() > math.MaxUint16 {
		return nil, fmt.Errorf("a capture cannot hold a frame of %d bytes", f.wireLength())
	}
	// Round up, so that a reader that rounds down gets the same nanosecond.
	fraction := (uint64(f.Time.Nanosecond())<<32 + 1e9 - 1) / 1e9
	record = binary.LittleEndian.AppendUint64(record, uint64(f.Time.Unix())<<32|fraction)
	record = append(record, kind, erfVarying)
	record = binary.BigEndian.AppendUint16(record, uint16(erfHeaderSize+pad+len(f.Data)))
	record = append(record, 0, 0) // nothing was lost
	record = binary.BigEndian.AppendUint16(record, uint16(f.wireLength()))
	record = append(record, make([]byte, pad)...)
	return append(record, f.Data...), nil
}

func parseERF(record []byte) (Frame, error) {
	if len(record) < erfHeaderSize {
		return Frame{}, fmt.Errorf("its ERF header has %d of %d bytes", len(record), erfHeaderSize)
	}
	stamp := binary.LittleEndian.Uint64(record)
	f := Frame{
		Time:   time.Unix(int64(stamp>>32), int64(stamp&math.MaxUint32*1e9>>32)).UTC(),
		First:  gopacket.LayerTypePayload,
		Length: int(binary.BigEndian.Uint16(record[14:])),
	}
	start := erfHeaderSize
	for more := record[8]&erfMore != 0; more && start < len(record); start += erfExtensionSize {
		more = record[start]&erfMore != 0
	}
	switch record[8] &^ erfMore {
	case erfInfiniBand:
		f.First = LayerTypeLRH
	case erfEthernet:
		f.First, start = layers.LayerTypeEthernet, start+erfEthernetPad
	}
	f.Data = record[min(start, len(record)):min(start+f.Length, len(record))]
	return f, nil
}
