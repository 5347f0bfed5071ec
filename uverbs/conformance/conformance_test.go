package conformance_test

import (
	"flag"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var devices = flag.String("devices", os.Getenv("DOORBELL_DEVICES"),
	"run on one or two of this machine's devices, as `NAME[:PORT],NAME[:PORT]`, in place of the simulator")

type testCase struct {
	name string
	run  func(*bench)
}

// groups are the cases, by what they need of both devices. No group asks for a vendor.
var groups = []struct {
	needs func(*uverbs.Device) bool
	cases []testCase
}{
	{func(*uverbs.Device) bool { return true }, slices.Concat(deviceCases, cqRoomCases, racingCases)},
	{can(uverbs.RC), slices.Concat(regionCases, sendCases, rdmaCases, cqCases, stateCases, failureCases, refusalCases, closeCases)},
	{can(uverbs.RC, uverbs.OpBind), windowCases},
	{can(uverbs.RC, uverbs.OpFetchAdd), atomicCases},
	{can(uverbs.XRCSend), xrcCases},
	{func(d *uverbs.Device) bool { return d.Attrs().MaxSRQ > 0 }, srqCases},
	{can(uverbs.UD), datagramCases},
	{func(d *uverbs.Device) bool { return d.Attrs().MaxGroups > 0 }, multicastCases},
	{can(uverbs.SRD), srdCases},
	{can(uverbs.SRD, uverbs.OpRead), srdReadCases},
	{can(uverbs.SRD, uverbs.OpWrite), srdWriteCases},
}

func can(t uverbs.QPType, ops ...uverbs.Op) func(*uverbs.Device) bool {
	return func(d *uverbs.Device) bool { return d.Can(t, ops...) }
}

// cases returns the cases that suit the bench's devices.
func (b *bench) cases() (suited []testCase) {
	for _, g := range groups {
		if g.needs(b.near.dev) && g.needs(b.far.dev) {
			suited = append(suited, g.cases...)
		}
	}
	return suited
}

// backend is something that the cases run on.
type backend struct {
	name    string
	places  func(*testing.T) [2]place
	virtual bool  // time is a synctest bubble's
	longest int64 // bytes in the longest message that is worth waiting for
}

type place struct {
	host   host.Host
	device string
	port   ib.Port
	fabric *sim.Fabric
}

func simulated(config sim.Config) func(*testing.T) [2]place {
	return func(t *testing.T) [2]place {
		fabric := simtest.NewWith(t, config)
		return [2]place{{host: fabric.Host(0), fabric: fabric}, {host: fabric.Host(1), fabric: fabric}}
	}
}

func simulatedRoCE(kind sim.HostKind) func(*testing.T) [2]place {
	return func(t *testing.T) [2]place {
		graph, err := topo.RoCE(2)
		if err != nil {
			t.Fatal(err)
		}
		return simulated(sim.Config{Topology: graph, Kind: kind})(t)
	}
}

func simulatedEFA(spec string) func(*testing.T) [2]place {
	return func(t *testing.T) [2]place {
		graph, err := topo.Generate(spec)
		if err != nil {
			t.Fatal(err)
		}
		return simulated(sim.Config{Topology: graph})(t)
	}
}

// withItself runs both sides on one device, as -devices does with one name.
func withItself(places func(*testing.T) [2]place) func(*testing.T) [2]place {
	return func(t *testing.T) [2]place {
		first := places(t)[0]
		return [2]place{first, first}
	}
}

const brief = 1 << 20

var simulators = []backend{
	{name: "InfiniBand", places: simulated(sim.Config{}), longest: brief},
	{name: "InfiniBand in virtual time", places: simulated(sim.Config{}), virtual: true, longest: brief},
	{name: "InfiniBand without BlueFlame", places: simulated(sim.Config{NoWriteCombining: true}), virtual: true, longest: brief},
	{name: "RoCE", places: simulatedRoCE(sim.HostKind{}), virtual: true, longest: brief},
	{name: "EFA", places: simulatedEFA("efa:2")},
	{name: "EFA with itself", places: withItself(simulatedEFA("efa:2")), virtual: true},
	{name: "EFA of the first generation", places: simulatedEFA("efa:2,generation=1"), virtual: true},

	// Each kind of host is in one of these, so that no good adapter fails a case for being of that kind.
	{name: "InfiniBand from a plain port to a VF", virtual: true, longest: brief, places: simulated(sim.Config{KindOf: map[int]sim.HostKind{
		0: {PageSize: 64 << 10, HighUARs: true, NoAtomics: true, MultiPlane: true},
		1: {VirtualFunction: true},
	}})},
	{name: "RoCE in containers on VFs", virtual: true, longest: brief, places: simulatedRoCE(sim.HostKind{
		Container: true, VirtualFunction: true, TimeoutFloor: true, LateOverrun: true,
	})},
}

// local takes a list like that of -devices. One device talks to itself.
func local(list string, longest int64) backend {
	return backend{name: list, longest: longest, places: func(t *testing.T) (places [2]place) {
		names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ' ' })
		if len(names) == 0 || len(names) > len(places) {
			t.Fatalf("-devices %q: name one device or two", list)
		}
		for i := range places {
			name, port, hasPort := strings.Cut(names[i%len(names)], ":")
			number, err := strconv.ParseUint(port, 10, 8)
			if hasPort && err != nil {
				t.Fatalf("-devices %q: %q is no port number", list, port)
			}
			places[i] = place{host: host.Local(), device: name, port: ib.Port(number)}
		}
		return places
	}}
}

func TestConformance(t *testing.T) {
	backends := simulators
	if *devices != "" {
		backends = []backend{local(*devices, 1<<31)}
	}
	for _, b := range backends {
		t.Run(b.name, b.runAll)
	}
}

func (b backend) runAll(t *testing.T) {
	var suited []testCase
	b.within(t, func(t *testing.T) { suited = newBench(t, b).cases() }) // a device that is not there fails once
	if t.Failed() {
		return
	}
	for _, c := range suited {
		t.Run(c.name, func(t *testing.T) {
			b.within(t, func(t *testing.T) { c.run(newBench(t, b)) })
		})
	}
}

func (b backend) within(t *testing.T, f func(*testing.T)) {
	if b.virtual {
		synctest.Test(t, f)
	} else {
		f(t)
	}
}
