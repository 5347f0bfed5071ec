package sim

import (
	"fmt"
	"io"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/framing"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Crossing is a packet entering a link. Its time is the fabric's, which starts
// at the Unix epoch.
type Crossing struct {
	packet.Frame
	From, To *topo.Port
}

func (c Crossing) String() string { return fmt.Sprintf("%v to %v: %v", c.From, c.To, c.Frame) }

func (f *Fabric) crossing(c fabric.Crossing) Crossing {
	frame := framing.Frame(c.Packet)
	frame.Time = time.Unix(0, int64(c.Time)).UTC()
	return Crossing{frame, f.graphPort(c.From), f.graphPort(c.To)}
}

// Tap shows each packet to see, once for every link that it enters and before
// any fault strikes it there, until stop is called. If ports are given, it shows
// only what they send and receive, and costs the other links nothing.
//
// The fabric stands still while see runs, so see must not call it or its hosts.
// It may keep the Crossing.
func (f *Fabric) Tap(see func(Crossing), ports ...*topo.Port) (stop func()) {
	f.clock.Lock()
	defer f.clock.Unlock()
	var at []*fabric.Port
	for _, port := range ports {
		if p, err := f.cabledPort(port); err == nil {
			at = append(at, p)
		}
	}
	if len(at) == 0 && len(ports) > 0 {
		return func() {} // no packet passes there
	}
	remove := f.network.AddTap(func(c fabric.Crossing) { see(f.crossing(c)) }, at...)
	return func() {
		f.clock.Lock()
		defer f.clock.Unlock()
		remove()
	}
}

// Capture is a [Fabric.Tap] that writes a pcap file for Wireshark. The file is
// complete once stop has returned nil.
func (f *Fabric) Capture(file io.Writer, ports ...*topo.Port) (stop func() error) {
	layer := ib.Ethernet
	for link := range f.config.Topology.Links() {
		if link.A.Layer != ib.Ethernet {
			layer = ib.InfiniBand
		}
	}
	w := packet.NewWriter(file, layer)
	untap := f.Tap(func(c Crossing) { w.Write(c.Frame) }, ports...)
	return func() error {
		untap()
		return w.Flush()
	}
}
