package packet

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
)

// maxFrame is libpcap's own limit.
const maxFrame = 256 << 10

var (
	pcapngMagic = []byte{0x0a, 0x0d, 0x0d, 0x0a}
	gzipMagic   = []byte{0x1f, 0x8b}
	pcapMagics  = [][]byte{{0xd4, 0xc3, 0xb2, 0xa1}, {0xa1, 0xb2, 0xc3, 0xd4}, {0x4d, 0x3c, 0xb2, 0xa1}, {0xa1, 0xb2, 0x3c, 0x4d}}
)

// IsCapture reports whether a file that begins with these four bytes is one for [Read].
func IsCapture(start []byte) bool {
	begins := func(magic []byte) bool { return bytes.HasPrefix(start, magic) }
	return begins(pcapngMagic) || begins(gzipMagic) || slices.ContainsFunc(pcapMagics, begins)
}

// Read returns the frames of a pcap or pcapng file, which may be gzipped, one
// at a time. An error ends the sequence.
func Read(file io.Reader) iter.Seq2[Frame, error] {
	return func(yield func(Frame, error) bool) {
		next, err := open(bufio.NewReader(file))
		if err != nil {
			yield(Frame{}, fmt.Errorf("not a readable pcap or pcapng file: %w", err))
			return
		}
		for number := 1; ; number++ {
			f, err := next()
			switch {
			case errors.Is(err, io.EOF):
				return
			case errors.Is(err, io.ErrUnexpectedEOF):
				err = fmt.Errorf("the capture ends inside frame %d: %w", number, err)
			case err != nil:
				err = fmt.Errorf("frame %d: %w", number, err)
			}
			if !yield(f, err) || err != nil {
				return
			}
		}
	}
}

func open(file *bufio.Reader) (next func() (Frame, error), err error) {
	if start, _ := file.Peek(len(gzipMagic)); bytes.Equal(start, gzipMagic) {
		unzipped, err := gzip.NewReader(file)
		if err != nil {
			return nil, err
		}
		file = bufio.NewReader(unzipped)
	}
	if start, _ := file.Peek(len(pcapngMagic)); bytes.Equal(start, pcapngMagic) {
		return openPcapng(file)
	}
	pcap, err := pcapgo.NewReader(file)
	if err != nil {
		return nil, err
	}
	pcap.SetSnaplen(maxFrame) // the file's own figure could ask for gigabytes
	return func() (Frame, error) {
		data, info, err := pcap.ReadPacketData()
		if errors.Is(err, io.EOF) && info.CaptureLength > 0 {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return Frame{}, err
		}
		return unwrap(pcap.LinkType(), data, info)
	}, nil
}

// unwrap takes a frame out of a capture's record.
func unwrap(link layers.LinkType, data []byte, info gopacket.CaptureInfo) (Frame, error) {
	const linkTypeInfiniBand = 247
	f := Frame{Time: info.Timestamp, Data: data, Length: info.Length}
	switch link {
	case linkTypeERF:
		return parseERF(data)
	case linkTypeInfiniBand:
		f.First = LayerTypeLRH
	case layers.LinkTypeEthernet:
		f.First = layers.LayerTypeEthernet
	case layers.LinkTypeRaw, layers.LinkTypeIPv4, layers.LinkTypeIPv6:
		f.First = firstOfIP(data)
	case layers.LinkTypeLinuxSLL:
		f.First = layers.LayerTypeLinuxSLL
	case linkTypeLinuxSLL2:
		return unwrapSLL2(f)
	default:
		return Frame{}, fmt.Errorf("link type %d is not InfiniBand, ERF, Ethernet, raw IP or Linux's cooked capture", link)
	}
	return f, nil
}

// linkTypeLinuxSLL2 is what "tcpdump -i any" writes: 276, in gopacket's eight bits.
const linkTypeLinuxSLL2 = 276 & 0xff

func unwrapSLL2(f Frame) (Frame, error) {
	const size = 20
	if len(f.Data) < size {
		return Frame{}, fmt.Errorf("its cooked header has %d of %d bytes", len(f.Data), size)
	}
	f.First = (layers.EthernetType(f.Data[0])<<8 | layers.EthernetType(f.Data[1])).LayerType()
	f.Data, f.Length = f.Data[size:], f.Length-size
	return f, nil
}
