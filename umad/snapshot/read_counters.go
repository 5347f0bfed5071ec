package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The requests of this file go by LID, and so need working routes.

var errNoRoute = errors.New("the routes between it and the local port are broken")

// Counted returns the ports whose counters belong to a snapshot: those with a
// link, and the other ports of switches, where a link that has died leaves its errors.
func (s *Snapshot) Counted() (ports []*topo.Port) {
	for at := range s.All() {
		if at.Peer != nil || at.Node.Type == ib.Switch && at.Number != 0 {
			ports = append(ports, at)
		}
	}
	return ports
}

// ReadCounters gives each [Snapshot.Counted] port a new reading, and keeps the last
// as its Earlier one. It fails only as [inspect.Meter.Read] does.
func (s *Snapshot) ReadCounters(ctx context.Context, meter *inspect.Meter) error {
	return s.readCounters(ctx, meter, s.Routes(), "", nil)
}

func (s *Snapshot) readCounters(ctx context.Context, meter *inspect.Meter, routes *Routes, phase string, progress func(string, int, int)) error {
	var (
		ports  []*Port
		places []inspect.Place
	)
	for _, at := range s.Counted() {
		p := s.Ports[at]
		p.Earlier = p.Counters
		if routes.hopeless(s.Local, at) {
			p.Counters = &inspect.Reading{Err: errNoRoute}
			continue
		}
		ports, places = append(ports, p), append(places, inspect.Place{LID: at.Addressed().LID, Port: at.Number})
	}
	if progress != nil {
		meter.Progress = func(done int) { progress(phase, done, len(places)) }
	}
	readings, err := meter.Read(ctx, places)
	for i := range readings {
		ports[i].Counters = &readings[i]
	}
	return err
}

// hopeless reports whether a request, or its answer, would certainly be lost. It
// would cost a timeout, and in a loop it would also take up the links. A port
// that was down may have come back, so that is worth a try.
func (r *Routes) hopeless(local, to *topo.Port) bool {
	return slices.ContainsFunc([]BreakKind{r.Trace(local, to), r.Trace(to, local)}, func(kind BreakKind) bool {
		return kind == NoRoute || kind == WrongHost || kind == Loop
	})
}

// readTicks asks for the unit of XmitWait where that counter has moved.
func (r *reader) readTicks(ctx context.Context) error {
	const bitsInSymbol = 10
	for at, p := range r.All() {
		if moved, _ := p.Moved(); moved.Values[inspect.XmitWait].N == 0 || at.Speed.Gbps() == 0 {
			continue
		}
		control := &mad.PortSamplesControl{PortSelect: at.Number}
		r.batch.Get(umad.Target{LID: at.Addressed().LID}, control, 0, func(err error) {
			p.Tick = bitsInSymbol / at.Speed.Gbps()
			if err == nil {
				p.Tick *= float64(control.Tick) + 1
			}
		})
	}
	return r.batch.Run(ctx)
}

// readFirmware asks Mellanox's nodes for their version. Many fabrics guard that
// class with a key and stay silent, so it stops when a whole group of nodes has.
func (r *reader) readFirmware(ctx context.Context) error {
	const groupSize = 32
	var homes []*topo.Port
	for _, at := range r.Counted() {
		again := len(homes) > 0 && homes[len(homes)-1].Node == at.Node
		if !again && at.Node.VendorID == mad.VendorMellanox && r.Ports[at].Counters.Err == nil {
			homes = append(homes, at.Addressed())
		}
	}
	for group := range slices.Chunk(homes, groupSize) {
		silent := 0
		for _, home := range group {
			info := new(mad.MellanoxGeneralInfo)
			r.batch.Get(umad.Target{LID: home.LID}, info, 0, func(err error) {
				if err == nil {
					r.Nodes[home.Node].setFirmware(info)
				} else if errors.Is(err, umad.ErrTimeout) {
					silent++
				}
			})
		}
		if err := r.batch.Run(ctx); err != nil || silent == len(group) {
			return err
		}
	}
	return nil
}

func (n *Node) setFirmware(info *mad.MellanoxGeneralInfo) {
	n.Board = mad.MakeText(string(info.PSID[:])).String()
	n.Firmware = fmt.Sprintf("%d.%d.%04d", info.ExtendedMajor, info.ExtendedMinor, info.ExtendedSubMinor)
	if info.ExtendedMajor == 0 {
		n.Firmware = fmt.Sprintf("%d.%d.%04d", info.Major, info.Minor, info.SubMinor)
	}
}
