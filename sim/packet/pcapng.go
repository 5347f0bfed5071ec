package packet

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
)

func openPcapng(file *bufio.Reader) (next func() (Frame, error), err error) {
	defer refusePanic(&err)
	ng, err := pcapgo.NewNgReader(&blockGuard{file: file}, pcapgo.NgReaderOptions{WantMixedLinkType: true})
	if err != nil {
		return nil, err
	}
	return func() (_ Frame, err error) {
		defer refusePanic(&err)
		data, info, err := ng.ReadPacketData()
		if err != nil {
			return Frame{}, err
		}
		return unwrap(info.AncillaryData[0].(layers.LinkType), data, info)
	}, nil
}

// refusePanic turns into an error what pcapgo does with a damaged option.
func refusePanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("damaged pcapng block: %v", cause)
	}
}

// blockGuard passes on a pcapng file, checking the lengths that pcapgo trusts:
// it allocates what a packet block claims, and takes a cut-off block for the end.
type blockGuard struct {
	file  *bufio.Reader
	order binary.ByteOrder
	left  uint32 // of the current block
}

const (
	blockSection      = 0x0a0d0d0a
	blockOldPacket    = 2
	blockSimplePacket = 3
	blockPacket       = 6

	smallestBlock  = 12
	packetOverhead = 32 // a packet block without its data
)

var errCutOff = errors.New("the file ends inside a block")

func (g *blockGuard) Read(p []byte) (int, error) {
	if g.left == 0 {
		if err := g.nextBlock(); err != nil {
			return 0, err
		}
	}
	n, err := g.file.Read(p[:min(uint32(len(p)), g.left)])
	g.left -= uint32(n)
	if errors.Is(err, io.EOF) {
		err = errCutOff
	}
	return n, err
}

func (g *blockGuard) nextBlock() error {
	head, err := g.file.Peek(packetOverhead)
	if len(head) == 0 {
		return err
	} else if len(head) < smallestBlock {
		return errCutOff
	}
	if binary.BigEndian.Uint32(head) == blockSection {
		g.order = binary.LittleEndian
		if head[8] == 0x1a {
			g.order = binary.BigEndian
		}
	}
	size := g.order.Uint32(head[4:])
	var data uint32
	switch g.order.Uint32(head) {
	case blockPacket, blockOldPacket:
		if len(head) < packetOverhead {
			return errCutOff
		}
		data = g.order.Uint32(head[20:])
	case blockSimplePacket:
		data = g.order.Uint32(head[8:])
	}
	if size < smallestBlock || size%4 != 0 || data > maxFrame {
		return fmt.Errorf("damaged pcapng block: %d bytes long, with %d of data", size, data)
	}
	g.left = size
	return nil
}
