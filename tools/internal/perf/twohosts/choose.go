package twohosts

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// checkPort refuses what needs no peer to be seen, before a server waits for one.
func (e *end) checkPort() error {
	probe, err := traffic.Open(e.env.Host, traffic.Config{Device: e.env.Port.Device, Port: e.env.Port.Number})
	if err != nil {
		return err
	}
	defer probe.Close()
	e.local = cmp.Or(e.source, e.env.Port.Addr)
	if e.overCM() && e.env.Port.Device != "" && !e.local.IsValid() { // the connection manager goes by addresses
		if entry, ok := findGID(probe.Device, probe.Port.Port, netip.Addr.Is4); ok {
			e.local = entry.GID.Addr()
		}
	}
	return probe.Usable()
}

// findGID returns a port's first RoCE v2 entry with a wanted address.
func findGID(device *uverbs.Device, port ib.Port, wanted func(netip.Addr) bool) (uverbs.GIDEntry, bool) {
	entries, _ := device.GIDs(port) // a port that cannot tell has none to offer
	i := slices.IndexFunc(entries, func(g uverbs.GIDEntry) bool { return g.Type == ib.GIDRoCEv2 && wanted(g.GID.Addr()) })
	if i < 0 {
		return uverbs.GIDEntry{}, false
	}
	return entries[i], true
}

// followSideChannel prefers the RoCE address by which the ends met, since that one is known to reach the peer.
// It never leaves a port of another kind for it: that address may be of a slow network for management.
func (e *end) followSideChannel(config *traffic.Config) {
	if config.GIDIndex != nil || !e.local.Is4() {
		return
	}
	devices, _ := uverbs.Devices(e.env.Host) // opening the port reports it
	names := []string{config.Device}
	if config.Device == "" {
		for _, d := range devices {
			names = append(names, d.Name)
		}
	}
	for i, name := range names {
		device, err := uverbs.Open(e.env.Host, name)
		if err != nil {
			continue
		}
		port, _ := device.Port(config.Port)
		entry, found := findGID(device, port.Port, func(a netip.Addr) bool { return a == e.local })
		_ = device.Close() // nothing was made on it
		if found {
			config.Device, config.GIDIndex = device.Name(), &entry.Index
		}
		if found || i == 0 && port.LinkLayer != ib.Ethernet {
			return
		}
	}
}

// open opens the port that the test runs on.
func (e *end) open() (err error) {
	config := traffic.Config{Device: e.env.Port.Device, Port: e.env.Port.Number, Sleep: e.events}
	if e.flags.Changed("gid-index") {
		config.GIDIndex = &e.gidIndex
	}
	if e.rdmaCM {
		if config.Device != "" && config.Device != e.path.Device && !e.env.Simulated() {
			return fmt.Errorf("the route between %v and %v goes through %s and not %s; with -R, choose a device by its address",
				e.path.Local.Addr(), e.path.Remote.Addr(), e.path.Device, config.Device)
		}
		config.Device, config.Port, config.GIDIndex = e.path.Device, e.path.Port, nil
	}
	e.followSideChannel(&config)
	if e.End, err = traffic.Open(e.env.Host, config); err != nil {
		return err
	}
	e.closers = append(e.closers, e.End)
	e.transport = cmp.Or(transports[e.connection], e.Reliable())
	if e.report.Traffic, err = e.env.Traffic.On(e.Port.LinkLayer, cmp.Or(e.env.Traffic.PKey, e.path.PKey)); err != nil {
		return err
	}
	if e.flags.Changed("pkey_index") {
		table, err := e.Device.PKeys(e.Port.Port)
		if err != nil || e.keySlot >= len(table) || table[e.keySlot].Partition() == 0 {
			return errors.Join(err, fmt.Errorf("--pkey_index: %s port %d has no P_Key at index %d", e.Device.Name(), e.Port.Port, e.keySlot))
		}
		e.report.PKey = table[e.keySlot]
	}
	return e.Usable()
}

func (e *end) connectionName() string {
	if e.transport == uverbs.XRCSend {
		return "XRC"
	}
	return e.transport.String()
}

func (e *end) ourMTU() ib.MTU {
	asked, err := ib.MTUOf(e.mtu)
	if err != nil { // there is no -m
		return e.Port.ActiveMTU
	}
	if asked > e.Port.ActiveMTU {
		e.warnf("-m %d is above the port's MTU of %d, which is used", e.mtu, e.Port.ActiveMTU.Bytes())
	}
	return min(asked, e.Port.ActiveMTU)
}

// chooseSizes cuts the sizes to what the transport carries, as perftest does.
func (e *end) chooseSizes() error {
	limit, err := e.MaxMessage(e.transport, e.op)
	if err != nil {
		return err
	}
	if e.transport == uverbs.UD {
		limit = int64(e.system.MTU.Bytes())
	}
	switch {
	case e.all:
		for size := 2; int64(size) <= min(limit, largestAll); size *= 2 {
			e.sizes = append(e.sizes, size)
		}
		return nil
	case int64(e.size) <= limit || !e.flags.Changed("size"):
	case e.transport == uverbs.UD:
		e.warnf("-s %d is more than a datagram holds, so the size is %d", e.size, limit)
	default:
		return fmt.Errorf("-s %d is above the %d bytes that %s carries in one %v", e.size, limit, e.connectionName(), e.op)
	}
	e.sizes = []int{int(min(int64(e.size), limit))}
	return nil
}

func (e *end) largest() int { return slices.Max(e.sizes) }

// count returns how many messages of a size each QP sends.
func (e *end) count(size int) int64 {
	const modelledBytes, fewest = 64 << 20, 8 // a model has no noise to average out
	switch {
	case e.duration > 0:
		return traffic.Endless
	case e.env.Simulated() && !e.flags.Changed("iters"):
		return int64(min(e.iterations, max(modelledBytes/size/e.qps, fewest)))
	}
	return int64(e.iterations)
}

// chooseDepths applies perftest's defaults, within the device's limits.
func (e *end) chooseDepths() error {
	service, err := e.Device.Service(e.transport)
	if err != nil {
		return err
	}
	if !e.flags.Changed("rx-depth") {
		if e.receives = 512; !e.reliable() { // nothing holds the sender back
			e.receives = 16000
		}
		e.receives = min(e.receives, service.Limits.Recvs)
	}
	if e.duration == 0 {
		e.depth, e.receives = min(e.depth, e.iterations), min(e.receives, e.iterations)
	}
	switch {
	case e.fetches(), e.transport == uverbs.SRD && e.op == uverbs.OpWrite: // EFA's writes have no room for data
		e.inline = 0
	case e.latency && !e.flags.Changed("inline_size"):
		if e.inline = 236; e.transport == uverbs.UD {
			e.inline = 188
		} else if e.op == uverbs.OpWrite {
			e.inline = 220
		}
		e.inline = min(e.inline, cmp.Or(service.Limits.Inline, e.inline))
	}
	return nil
}

// signalEvery is -Q for one size.
func (e *end) signalEvery(size int) int {
	every := 100
	if e.batch > 1 {
		every = e.batch
	} else if size > 8<<10 {
		every = 1
	}
	if e.transport == uverbs.SRD {
		return 1
	}
	return min(cmp.Or(e.signal, every), e.depth)
}
