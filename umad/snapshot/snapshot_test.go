package snapshot_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func firstHost(t *testing.T, spec string) host.Host {
	return simtest.NewWith(t, sim.Config{Topology: must(topo.Generate(spec))}).Host(0)
}

func read(t *testing.T, h host.Host, config umad.Config) *snapshot.Snapshot {
	port := must(umad.Open(h, config))
	defer port.Close()
	return must(snapshot.Read(t.Context(), port, snapshot.Config{Interval: time.Millisecond}))
}

// watchedHost shows each MAD that is sent through it.
type watchedHost struct {
	host.Host
	see func(lid uint16, m mad.Message)
}

type watchedFile struct {
	host.File
	see func(lid uint16, m mad.Message)
}

func (h watchedHost) Open(path string) (host.File, error) {
	file, err := h.Host.Open(path)
	return watchedFile{file, h.see}, err
}

func (f watchedFile) Write(p []byte, lent ...[]byte) (int, error) {
	header := abi.Decode[abi.MADHdr](p)
	f.see(header.LID.Get(), p[abi.Size[abi.MADHdr]():])
	return f.File.Write(p, lent...)
}

func TestEachBlockIsReadOnce(t *testing.T) {
	const hosts, switches, switchPorts, links = 54, 45, 45 * 6, 162 // of fattree:6, whose 99 LIDs fill two blocks
	counts, asked := map[string]int{}, map[string]bool{}
	read(t, watchedHost{firstHost(t, "fattree:6"), func(lid uint16, m mad.Message) {
		name := m.AttributeID().Name(m.Class())
		counts[name]++
		request := fmt.Sprint(name, lid, m.Modifier(), m.Route())
		if m.Method() != mad.Get || m.Class().IsSubnet() && asked[request] {
			t.Errorf("%v changes something, or was sent before", m)
		}
		asked[request] = true
	}}, umad.Config{})

	// A link is crossed from both ends if the second begins before the first has its answer.
	if crossed := counts["NodeInfo"]; crossed <= links || crossed > 2*links {
		t.Errorf("%d links took %d crossings", links, crossed)
	}
	delete(counts, "NodeInfo")
	want := map[string]int{
		"NodeDescription": hosts + switches, "SwitchInfo": switches, "PortInfo": hosts + switches + switchPorts, "SMInfo": 1, "NodeRecord": 1,
		"LinearForwardingTable": 2 * switches, "PKeyTable": 4 * hosts, "SLtoVLMappingTable": 2 * links,
		"ClassPortInfo": hosts + switches, "MellanoxGeneralInfo": hosts + switches,
		"PortCounters": 2 * 2 * links, "PortCountersExtended": 2 * 2 * links, // two readings of both ends
	}
	if fmt.Sprint(counts) != fmt.Sprint(want) {
		t.Errorf("sent %v\nwant %v", counts, want)
	}
}

func TestHoldsNoMKey(t *testing.T) {
	const key = 0x1122334455667788
	h := firstHost(t, "pair")
	port := must(umad.Open(h, umad.Config{}))
	defer port.Close()
	var info mad.PortInfo
	must(0, port.Get(t.Context(), umad.Target{}, &info, 1))
	info = info.Unchanged()
	info.MKey = key
	must(0, port.Set(t.Context(), umad.Target{}, &info, 1))
	if s := read(t, h, umad.Config{MKey: key}); info.MKey != key || s.Ports[s.Local].Info.MKey != 0 {
		t.Errorf("the port has the key %v, and the snapshot %v", info.MKey, s.Ports[s.Local].Info.MKey)
	}
}

// Walk shares its work among the pairs, so it must agree with following each alone.
func TestWalkAgreesWithTrace(t *testing.T) {
	var saved bytes.Buffer
	must(0, read(t, firstHost(t, "fattree:4"), umad.Config{}).Write(&saved))
	for seed := range uint64(30) {
		s, random := must(snapshot.Decode(bytes.NewReader(saved.Bytes()), "saved")), rand.New(rand.NewPCG(seed, 0))
		for n := range s.Graph.OfType(ib.Switch) {
			table := s.Nodes[n].Forwarding
			for range seed % 8 {
				table[random.IntN(len(table))] = ib.Port(random.IntN(6))
			}
		}
		routes, walked, traced := s.Routes(), map[snapshot.BreakKind]int{}, map[snapshot.BreakKind]int{}
		routes.Walk(func(b snapshot.Break) { walked[b.Kind] += b.Sources })
		for from := range s.Graph.OfType(ib.CA) {
			for to := range s.Graph.OfType(ib.CA) {
				traced[routes.Trace(from.Port(1), to.Port(1))]++
			}
		}
		delete(traced, snapshot.Reached)
		if fmt.Sprint(walked) != fmt.Sprint(traced) || (len(walked) == 0) != (seed%8 == 0) {
			t.Errorf("seed %d: walked %v, traced %v", seed, walked, traced)
		}
	}
}
