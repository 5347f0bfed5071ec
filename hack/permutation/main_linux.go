// Permutation has every host of a simulated fabric write 2 MiB to another, all at
// once, and prints what that cost. The hosts share one source and one target buffer.
// It uses only the released API, so hack/bench-permutation can build it in an older tree.
//
//	permutation [-rounds N] [-tap port|all] [-virtual] [-cpuprofile FILE] TOPOLOGY
//
// The line that it prints has pairs of a name and a number. The CPU time is the
// whole process's, and that of a hop leaves out building the fabric and connecting.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const messageSize = 2 << 20

func main() {
	log.SetFlags(0)
	rounds := flag.Int("rounds", 1, "how often each host writes")
	tap := flag.String("tap", "", "listen on one host's `port`, or on all")
	virtual := flag.Bool("virtual", false, "run in virtual time, where each run has the same result")
	profile := flag.String("cpuprofile", "", "write a profile to this `file`")
	if flag.Parse(); flag.NArg() != 1 || *rounds < 1 {
		log.Fatal("usage: permutation [-rounds N] [-tap port|all] [-virtual] [-cpuprofile FILE] TOPOLOGY")
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
	}
	if work := func() { run(flag.Arg(0), *tap, *rounds); pprof.StopCPUProfile() }; *virtual {
		inBubble(work)
	} else {
		work()
	}
}

// inBubble runs work in virtual time, which only a test can have, and ends the process.
func inBubble(work func()) {
	testing.Init()
	test := testing.InternalTest{Name: "bubble", F: func(t *testing.T) { synctest.Test(t, func(*testing.T) { work(); os.Exit(0) }) }}
	testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{test}, nil, nil)
}

func run(topology, tap string, rounds int) {
	fabric := must(sim.New(sim.Config{Topology: must(topo.Generate(topology))}))
	switch tap {
	case "":
	case "port":
		fabric.Tap(func(sim.Crossing) {}, fabric.Host(0).Node().Port(1))
	case "all":
		fabric.Tap(func(sim.Crossing) {})
	default:
		log.Fatalf("-tap is %q, and must be port or all", tap)
	}
	source, target := make([]byte, messageSize), make([]byte, messageSize)
	must(rand.NewChaCha8([32]byte{}).Read(source))
	flows, hops := connect(fabric.Hosts(), source, target)

	before, _ := usage()
	var modelled time.Duration
	for range rounds {
		clear(target)
		modelled = writeAll(flows)
		if !bytes.Equal(source, target) {
			log.Fatal("the target differs from the source")
		}
	}
	cpu, peak := usage()
	hops *= rounds
	fmt.Printf("hosts %d hops %d cpu_s %.3f ns_per_hop %.1f peak_MiB %d spread_ns %d\n",
		len(flows), hops, cpu.Seconds(), float64(cpu-before)/float64(hops), peak>>20, modelled.Nanoseconds())
}

type host struct {
	node           *topo.Node
	device         *uverbs.Device
	pd             *uverbs.PD
	cq             *uverbs.CQ
	source, target *uverbs.MR
}

func open(on *sim.Host, source, target []byte) *host {
	h := &host{node: on.Node(), device: must(uverbs.Open(on, ""))}
	h.pd, h.cq = must(h.device.AllocPD()), must(h.device.CreateCQ(uverbs.CQConfig{Depth: 4}))
	h.source, h.target = must(h.pd.Register(source, 0)), must(h.pd.Register(target, uverbs.RemoteWrite))
	return h
}

func (h *host) newQP() *uverbs.QP {
	return must(h.pd.CreateQP(uverbs.QPConfig{SendCQ: h.cq, Sends: 1, Recvs: 1}))
}

type flow struct {
	from, to *host
	qp       *uverbs.QP
}

// connect joins the hosts in one random cycle, and counts the links that the data packets will cross.
func connect(all []*sim.Host, source, target []byte) (flows []flow, hops int) {
	var hosts []*host
	for _, h := range all {
		hosts = append(hosts, open(h, source, target))
	}
	order := rand.New(rand.NewPCG(1, 0)).Perm(len(hosts))
	for i := range order {
		from, to := hosts[order[i]], hosts[order[(i+1)%len(order)]]
		near, far := from.newQP(), to.newQP()
		check(near.Connect(far.Endpoint(), uverbs.ConnectConfig{}))
		check(far.Connect(near.Endpoint(), uverbs.ConnectConfig{}))
		flows = append(flows, flow{from, to, near})
		hops += distance(from.node, to.node) * messageSize / near.Endpoint().MTU.Bytes()
	}
	return flows, hops
}

// distance counts the links between two hosts of a fat tree, by climbing from both until they meet.
// A switch's last port leads up, and to the same switch from everywhere below that.
func distance(a, b *topo.Node) (links int) {
	up := func(n *topo.Node) *topo.Node { return n.Ports[n.NumPorts()].Peer.Node }
	for ; a != b; a, b = up(a), up(b) {
		links += 2
	}
	return links
}

// writeAll returns the modelled time from the first completion to the last.
func writeAll(flows []flow) time.Duration {
	for _, f := range flows {
		check(f.qp.Write(0, 0, f.to.target.Remote(), f.from.source.Slice(0, messageSize)))
	}
	first, last := ^uint64(0), uint64(0)
	var done [1]uverbs.Completion
	for _, f := range flows {
		must(f.from.cq.Wait(context.Background(), done[:]))
		check(done[0].Err())
		first, last = min(first, done[0].Timestamp), max(last, done[0].Timestamp)
	}
	return flows[0].from.device.Attrs().Elapsed(first, last)
}

func usage() (cpu time.Duration, peakBytes int64) {
	var u unix.Rusage
	check(unix.Getrusage(unix.RUSAGE_SELF, &u))
	return time.Duration(u.Utime.Nano() + u.Stime.Nano()), int64(u.Maxrss) << 10 //nolint:unconvert // 32 bits on some processors
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
