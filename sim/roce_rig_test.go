package sim_test

import (
	"bytes"
	"errors"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The slots of a host's GID table, as a fabric starts.
const (
	linkLocalV1 = iota
	linkLocalV2
	ipv4V1
	ipv4V2
	ipv6V1
	ipv6V2
)

const (
	oneSubnet  = "roce:2"
	twoSubnets = "roce:1+1"
)

// ethernet is a RoCE fabric under test.
type ethernet struct {
	*sim.Fabric
	t *testing.T
}

// onEthernet runs a test in virtual time, on the fabric that a spec names.
func onEthernet(t *testing.T, spec string, test func(*testing.T, ethernet)) {
	t.Helper()
	onEthernetGraph(t, got(topo.Generate(spec)), test)
}

func onEthernetGraph(t *testing.T, g *topo.Graph, test func(*testing.T, ethernet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{Topology: g})
		test(t, ethernet{f, t})
	})
}

func (f ethernet) nic(host int) *sim.Interface { return got(f.Host(host).Interface(1)) }

func (f ethernet) peer(host int, config uverbs.QPConfig) *peer {
	return newPeer(f.t, f.Host(host), config, 8192)
}

// pair returns unconnected QPs on the first two hosts.
func (f ethernet) pair(config uverbs.QPConfig) (a, b *peer) {
	return f.peer(0, config), f.peer(1, config)
}

func (f ethernet) connected(config uverbs.QPConfig) (a, b *peer) {
	f.t.Helper()
	a, b = f.pair(config)
	connect(f.t, a.qp, b.qp, uverbs.ConnectConfig{})
	return a, b
}

// losses lists every sign of a dropped packet, even of one that a retry made good.
func (f ethernet) losses() (signs []string) {
	for _, finding := range f.Diagnose().Findings {
		signs = append(signs, finding.String())
	}
	for _, h := range f.Hosts() {
		counters := got(h.Counters("mlx5_0", 1))
		for _, name := range []string{"local_ack_timeout_err", "out_of_sequence", "implied_nak_seq_err", "out_of_buffer"} {
			if counters[name] > 0 {
				signs = append(signs, h.Name()+" counts "+name)
			}
		}
	}
	return signs
}

func (f ethernet) blames(cause sim.Cause, words ...string) sim.Finding {
	f.t.Helper()
	return blames(f.t, f.Fabric, cause, words...)
}

func namesAll(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

func refusedWith(t *testing.T, err, want error, words ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	namesAll(t, err.Error(), words...)
}

// sendOver sends a message along a connection. It returns the sender's error,
// and checks the bytes if there is none.
func sendOver(from, to *peer, size int, want uverbs.Status) error {
	from.t.Helper()
	clear(to.buf)
	check(from.t, to.qp.Recv(1, to.mr.Slice(0, size)))
	check(from.t, from.qp.Send(2, 0, from.mr.Slice(0, size)))
	err := from.qp.Explain(from.next(want))
	if err == nil {
		if to.next(uverbs.Success); !bytes.Equal(from.buf[:size], to.buf[:size]) {
			from.t.Errorf("%d bytes arrived changed", size)
		}
	}
	return err
}

// sendDatagram sends 100 bytes, and returns the completions of those listeners that got them.
func sendDatagram(from *peer, to uverbs.Destination, listeners ...*peer) (received []uverbs.Completion) {
	from.t.Helper()
	for _, p := range listeners {
		check(p.t, p.qp.Recv(1, p.mr.Slice(0, 140)))
	}
	check(from.t, from.qp.SendTo(2, 0, to, from.mr.Slice(1000, 1100)))
	from.next(uverbs.Success)
	time.Sleep(time.Millisecond)
	for _, p := range listeners {
		var out [4]uverbs.Completion
		received = append(received, out[:got(p.cq.Poll(out[:]))]...)
	}
	return received
}

func gidOf(address string) ib.GID { return ib.GIDFromAddr(netip.MustParseAddr(address)) }
