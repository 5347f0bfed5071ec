package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// rank moves the messages of one process, or of one simulated host, as the leader orders.
type rank struct {
	*options
	host   host.Host
	buffer []byte
	wanted []portName // if nil, every port; unless exact
	exact  bool       // the wanted ports are all that have a cable

	stations []*station
	ends     []end
}

// station is a port that the rank has tried to open.
type station struct {
	portFacts
	*traffic.End // nil if that failed
	memory       *uverbs.MR
}

// end is the rank's end of a flow.
type end struct {
	opening
	flow *traffic.Flow // nil once it is out of the round
}

var errBadOrder = errors.New("the leader's order makes no sense")

// obey carries out an order. What goes wrong with a port or a flow is in the answer.
func (r *rank) obey(ctx context.Context, o *order) (answer, error) {
	switch {
	case o.Survey:
		return r.survey(), nil
	case o.Counters != nil:
		return r.readCounters(o.Counters), nil
	case o.Open != nil:
		return r.open(o.Open)
	case o.Connect != nil && len(o.Connect) == len(r.ends):
		return r.connect(o.Connect), nil
	case o.Run != nil && o.Run.Size > 0 && o.Run.Size <= len(r.buffer) && o.Run.Count > 0:
		return r.run(ctx, *o.Run, o.Skip)
	}
	return answer{}, errBadOrder
}

func (r *rank) close() {
	for _, s := range r.stations {
		if s.End != nil {
			_ = s.Close() // the figures stand even if a device has gone since
		}
	}
	r.stations, r.ends = nil, nil
}

func (r *rank) survey() answer {
	r.close()
	a := answer{Host: r.host.Name()}
	devices, err := r.host.Devices()
	if err != nil {
		a.Refusal = err.Error()
	}
	wanted := r.wanted
	if wanted == nil && !r.exact {
		for _, device := range devices {
			if device.Node != "" {
				wanted = append(wanted, portName{Device: device.Name})
			}
		}
	}
	for _, name := range wanted {
		first := r.openStation(portName{name.Device, max(name.Number, 1)}, devices, &a)
		first.Spare = r.wanted == nil
		if name.Number != 0 || first.End == nil {
			continue
		}
		for number := 2; number <= first.End.Device.Attrs().Ports; number++ {
			first.Spare = true
			r.openStation(portName{name.Device, ib.Port(number)}, devices, &a).Spare = true
		}
	}
	for _, s := range r.stations {
		a.Ports = append(a.Ports, s.portFacts)
	}
	return a
}

func (r *rank) openStation(name portName, devices []host.Device, a *answer) *station {
	s := &station{portFacts: portFacts{portName: name, Several: len(devices) > 1}}
	r.stations = append(r.stations, s)
	at := slices.IndexFunc(devices, func(d host.Device) bool { return d.Name == name.Device })
	if at < 0 {
		s.Trouble = "the host has no device " + name.Device
		return s
	}
	// Waiting leaves the core free, and a launcher may give a rank one core for many adapters.
	config := traffic.Config{Device: name.Device, Port: name.Number, PKey: r.traffic.PKey, Sleep: true}
	if r.flags.Changed("gid-index") {
		config.GIDIndex = &r.gidIndex
	}
	var err error
	if s.End, err = traffic.Open(r.host, config); err != nil {
		s.Trouble = err.Error()
		return s
	}
	s.GUID, s.Layer, s.Emulated = s.End.Device.Attrs().NodeGUID, s.Port.LinkLayer, r.emulation(devices[at])
	if err := s.usable(); err != nil {
		s.Trouble = err.Error()
		return s
	}
	s.Gbps = s.LinkGbps()
	longest, err := s.MaxMessage(s.Reliable(), uverbs.OpWrite)
	if errors.Is(err, errors.ErrUnsupported) {
		s.ReadsOnly = true
		longest, err = s.MaxMessage(s.Reliable(), uverbs.OpRead)
	}
	if s.QPs = s.End.Device.Attrs().MaxQP; err == nil && int64(r.size) > longest {
		err = fmt.Errorf("--size is %d, and %s moves at most %d bytes at once", r.size, name.Device, longest)
	} else if err == nil {
		_, err = r.traffic.On(s.Layer, 0)
	}
	if err != nil {
		a.Refusal = err.Error()
	}
	return s
}

func (r *rank) emulation(device host.Device) emulation {
	switch {
	case cli.SimulatorPlays(r.host, device.Name):
		return bySimulator
	case device.Driver == abi.DriverRXE:
		return byKernel
	}
	return ""
}

// usable looks at the port as it is now.
func (s *station) usable() error {
	if s.End == nil {
		return errors.New(s.Trouble)
	}
	port, err := s.Device.Port(s.Number)
	if err != nil {
		return err
	}
	if s.Port = port; s.Usable() == nil && port.State != ib.PortActive {
		return fmt.Errorf("%s port %d is in state %v, and not active", s.portName.Device, s.Number, port.State)
	}
	return s.Usable()
}

func (s *station) access() uverbs.Access {
	if s.ReadsOnly {
		return uverbs.LocalWrite | uverbs.RemoteRead
	}
	return uverbs.RemoteWrite | uverbs.RemoteRead
}

// readCounters adds up the counters of some ports.
func (r *rank) readCounters(ports []int) answer {
	sums := map[string]uint64{}
	for i, s := range r.stations {
		if slices.Contains(ports, i) {
			counters, _ := r.host.Counters(s.portName.Device, s.Number) // the report then leaves them out
			for name, value := range counters {
				sums[name] += value
			}
		}
	}
	return answer{Counters: sums}
}

func (r *rank) open(openings []opening) (answer, error) {
	for i := range r.ends {
		r.ends[i].drop()
	}
	r.ends = r.ends[:0]
	a, ready := answer{Ends: make([]outcome, len(openings))}, map[*station]error{}
	for i, o := range openings {
		if o.Port < 0 || o.Port >= len(r.stations) {
			return a, errBadOrder
		}
		s, e := r.stations[o.Port], end{opening: o}
		err, checked := ready[s]
		if !checked {
			if err = s.usable(); err == nil && s.memory == nil {
				s.memory, err = s.PD.Register(r.buffer, s.access())
			}
			ready[s] = err
		}
		if err == nil {
			e.flow, err = s.NewFlow(uverbs.QPConfig{Sends: max(o.Depth, 1), Recvs: 1})
		}
		if err != nil {
			a.Ends[i].Error = err.Error()
		} else {
			a.Ends[i].Offer = new(e.flow.Offer(s.memory.Remote()))
		}
		r.ends = append(r.ends, e)
	}
	return a, nil
}

func (e *end) drop() {
	if e.flow != nil {
		_ = e.flow.Close() // a device that has failed shows that in the next round
		e.flow = nil
	}
}

func (r *rank) connect(peers []joining) answer {
	a := answer{Ends: make([]outcome, len(peers))}
	for i, j := range peers {
		e := &r.ends[i]
		if e.flow == nil || j.Peer == nil {
			e.drop()
			continue
		}
		config := uverbs.ConnectConfig{SL: ib.SL(r.sl), TrafficClass: r.traffic.ClassByte()}
		if r.stations[e.Port].Layer == ib.Ethernet {
			config.FlowLabel = j.Label
		}
		if err := e.flow.Connect(*j.Peer, config); err != nil {
			a.Ends[i].Error = err.Error()
			e.drop()
		}
	}
	return a
}

// run sends from all ports at once.
func (r *rank) run(ctx context.Context, l load, skip []int) (answer, error) {
	for _, i := range skip {
		if i < 0 || i >= len(r.ends) {
			return answer{}, errBadOrder
		}
		r.ends[i].drop()
	}
	a, senders := answer{Ends: make([]outcome, len(r.ends))}, make([][]*traffic.Flow, len(r.stations))
	for i, e := range r.ends {
		if e.flow != nil && e.Depth > 0 {
			e.flow.Load = l.of(e, r.stations[e.Port].memory, &a.Ends[i].Marks)
			senders[e.Port] = append(senders[e.Port], e.flow)
		}
	}
	var running sync.WaitGroup
	failures := make([]error, len(senders))
	for i, flows := range senders {
		if flows != nil {
			running.Go(func() { failures[i] = r.stations[i].Run(ctx, traffic.Plan{Patience: r.timeout}, flows...) })
		}
	}
	running.Wait()
	for i, e := range r.ends {
		if e.flow == nil || e.Depth == 0 || e.flow.Sent.Completed >= l.Count {
			continue
		}
		a.Ends[i].Error = fmt.Sprint(cmp.Or(e.flow.Err, failures[e.Port]))
		r.ends[i].drop() // or it might go on sending in the next round
	}
	return a, ctx.Err()
}

// of returns the load of a sender. It keeps the first mark and the last, and for a plot some between.
func (l load) of(e end, memory *uverbs.MR, marks *[]mark) traffic.Load {
	const worthACompletion, plotted = 64 << 10, 64
	signal := max(min(worthACompletion/l.Size, e.Depth/4), 1)
	next, step := int64(0), l.Count
	if e.Plot {
		step = max(l.Count/plotted, 1)
	}
	op := uverbs.OpWrite
	if l.Pull {
		op = uverbs.OpRead
	}
	return traffic.Load{
		Op: op, Size: l.Size, Count: l.Count, From: traffic.Slots{MR: memory}, Depth: e.Depth, Signal: signal,
		Watch: func(m traffic.Mark) {
			if m.Completed >= min(next, l.Count) {
				*marks, next = append(*marks, mark{m.At.Sub(e.flow.Sent.Start), m.Completed}), m.Completed+step
			}
		},
	}
}
