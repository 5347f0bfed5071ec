package packet

import (
	"bufio"
	"fmt"
	"io"
	"math"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Writer writes a pcap file. It buffers, and keeps its first error for Flush.
type Writer struct {
	buffer *bufio.Writer
	pcap   *pcapgo.Writer
	link   layers.LinkType
	record []byte
	err    error
}

// NewWriter starts a capture of links of one kind. An InfiniBand capture is
// made of ERF records, and can hold Ethernet frames too.
func NewWriter(to io.Writer, link ib.LinkLayer) *Writer {
	w := &Writer{buffer: bufio.NewWriter(to), link: linkTypeERF}
	if link == ib.Ethernet {
		w.link = layers.LinkTypeEthernet
	}
	w.pcap = pcapgo.NewWriterNanos(w.buffer)
	w.err = w.pcap.WriteFileHeader(math.MaxUint16, w.link)
	return w
}

// Write adds a frame.
func (w *Writer) Write(f Frame) {
	if w.err == nil {
		w.err = w.write(f)
	}
}

func (w *Writer) write(f Frame) (err error) {
	data := f.Data
	if w.link == linkTypeERF {
		if w.record, err = appendERF(w.record[:0], f); err != nil {
			return err
		}
		data = w.record
	} else if f.First != layers.LayerTypeEthernet {
		return fmt.Errorf("an Ethernet capture cannot hold a frame that begins with %v", f.First)
	}
	missing := f.wireLength() - len(f.Data)
	return w.pcap.WritePacket(gopacket.CaptureInfo{Timestamp: f.Time, CaptureLength: len(data), Length: len(data) + missing}, data)
}

// Flush writes out what is buffered, and returns the first error so far.
func (w *Writer) Flush() error {
	if err := w.buffer.Flush(); w.err == nil {
		w.err = err
	}
	return w.err
}
