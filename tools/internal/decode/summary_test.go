package decode

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/summary"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func save(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func sumUp(t *testing.T, log string, args ...string) (r summary.Report) {
	t.Helper()
	run(t, log, append(args, "--summary", "--json")...).JSON(&r)
	return r
}

func suspects(t *testing.T, r summary.Report, want ...string) {
	t.Helper()
	var names []string
	for _, s := range r.Suspects {
		names = append(names, s.Name)
	}
	if !slices.Equal(names, want) {
		t.Errorf("suspects are %+v, want %q", r.Suspects, want)
	}
}

// leavesAndSpines has 64 hosts, node0 to node63, eight to a leaf, under two spines.
func leavesAndSpines() string {
	var text strings.Builder
	for leaf := range 8 {
		fmt.Fprintf(&text, "Switch 10 \"leaf%d\"\n", leaf)
		for i := range 8 {
			fmt.Fprintf(&text, "[%d] \"node%d\"[1]\n", i+1, 8*leaf+i)
		}
		fmt.Fprintf(&text, "[9] \"spine0\"[%d]\n[10] \"spine1\"[%[1]d]\n\n", leaf+1)
	}
	for spine := range 2 {
		fmt.Fprintf(&text, "Switch 8 \"spine%d\"\n", spine)
		for leaf := range 8 {
			fmt.Fprintf(&text, "[%d] \"leaf%d\"[%d]\n", leaf+1, leaf, 9+spine)
		}
		text.WriteString("\n")
	}
	for host := range 64 {
		fmt.Fprintf(&text, "Hca 1 \"node%d\"\n[1] \"leaf%d\"[%d]\n\n", host, host/8, host%8+1)
	}
	return text.String()
}

// runJob has each of 64 hosts write to six others after a fault has struck. It returns
// the job's log as pdsh would mix it, and the file of a snapshot from before the fault.
func runJob(t *testing.T, fault func(*topo.Graph) sim.Fault) (log, snapshotFile string) {
	loaded, _, err := snapshot.Load(save(t, "fabric.topo", leavesAndSpines()))
	must(0, err)
	var saved strings.Builder
	lines := make([][]string, 64)
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, sim.Config{Topology: loaded.Graph})
		port := must(umad.Open(fabric.Host(0), umad.Config{}))
		must(0, must(snapshot.Read(t.Context(), port, snapshot.Config{})).Write(&saved))
		must(0, port.Close())

		type end struct {
			host        int
			qp          *uverbs.QP
			local, peer *simtest.Peer
		}
		var peers []*simtest.Peer
		var ends []end
		for i, host := range fabric.Hosts() {
			peers = append(peers, simtest.NewPeer(t, host, simtest.PeerConfig{}))
			lines[i] = []string{host.Name() + ": starting, probe status=1"}
		}
		small := func(p *simtest.Peer) *uverbs.QP {
			return must(p.PD.CreateQP(uverbs.QPConfig{SendCQ: p.CQ, Sends: 4, Recvs: 1}))
		}
		for a := range peers {
			for _, step := range []int{1, 9, 26} {
				b := (a + step) % len(peers)
				qa, qb := small(peers[a]), small(peers[b])
				simtest.Connect(t, qa, qb, uverbs.ConnectConfig{})
				ends = append(ends, end{a, qa, peers[a], peers[b]}, end{b, qb, peers[b], peers[a]})
			}
		}
		simtest.Inject(t, fabric, fault(loaded.Graph))
		for _, e := range ends {
			for id := range uint64(3) {
				must(0, e.qp.Write(id, 0, e.peer.MR.Remote(), e.local.MR.Slice(0, 8)))
			}
		}
		time.Sleep(5 * time.Second)
		for i, p := range peers {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			done := make([]uverbs.Completion, 32)
			n, _ := p.CQ.Wait(ctx, done) // a host may have nothing to report
			cancel()
			for _, c := range done[:n] {
				qp := ends[slices.IndexFunc(ends, func(e end) bool { return e.host == i && e.qp.Number() == c.QPN })].qp
				if err := qp.Explain(c); err != nil {
					lines[i] = append(lines[i], fmt.Sprintf("%s: job: %v", fabric.Host(i).Name(), err))
				}
			}
		}
	})
	return interleave(rand.New(rand.NewPCG(3, 4)), lines), save(t, "fabric.json", saved.String())
}

func TestJobWithACutCable(t *testing.T) {
	log, fabric := runJob(t, func(g *topo.Graph) sim.Fault { return sim.Cut(must(g.Find("node37")).Port(1)) })
	r := sumUp(t, log, "--against", fabric)
	suspects(t, r, "node37", "node37 port 1 to leaf4 port 6")
	if r.Failures != 12 || r.Flushes != 24 || r.First.Status != 12 || r.Groups[11].Status != 12 || r.Groups[12].Status != 5 {
		t.Errorf("got %+v", r)
	}
	// Without the fabric, the host's LID is a suspect of its own.
	if r := sumUp(t, log); len(r.Suspects) != 2 || r.Suspects[0].Name != "node37" || !strings.HasPrefix(r.Suspects[1].Name, "LID ") {
		t.Errorf("suspects are %+v", r.Suspects)
	}
	run(t, log, "--summary", "--against", fabric).Prints("1. node37\n", "all 12 failed connections")
	run(t, log, "--summary", "--fabric", fabric).Prints("1. node37\n", "all 12 failed connections")
	run(t, log, "--against", fabric).Prints("on node38, to node37 at LID ")
}

func TestJobWithABadCableBetweenSwitches(t *testing.T) {
	log, fabric := runJob(t, func(g *topo.Graph) sim.Fault {
		return sim.Drop(sim.Packets{Link: must(g.Find("leaf2")).Port(10)})
	})
	if r := sumUp(t, log, "--against", fabric); !strings.Contains(r.Suspects[0].Name, "leaf2 port 10") || !strings.Contains(r.Suspects[0].Name, "spine1 port 3") {
		t.Errorf("suspects are %+v", r.Suspects)
	}
}

// openMPI returns Open MPI's report that one host could not reach another.
func openMPI(from, to int) string {
	return fmt.Sprintf("from node%d to: node%d.example.org error polling LP CQ with status RETRY EXCEEDED ERROR status number 12 for wr_id 1\n", from, to)
}

// failuresTo returns the log of a job in which some hosts answer no other.
func failuresTo(silent ...int) (log string) {
	for from := range 64 {
		for _, to := range silent {
			if !slices.Contains(silent, from) {
				log += openMPI(from, to)
			}
		}
	}
	return log
}

func TestSuspectsInATopology(t *testing.T) {
	fabric := save(t, "fabric.topo", leavesAndSpines())
	suspects(t, sumUp(t, failuresTo(16, 17, 18, 19, 20, 21, 22, 23), "--against", fabric), "leaf2")

	// Two hosts of a leaf are no case against it, and nor are the failures that follow a job's death.
	suspects(t, sumUp(t, failuresTo(16, 17)+openMPI(18, 40)+openMPI(3, 50), "--against", fabric),
		"node16", "node16 port 1 to leaf2 port 1", "node17", "node17 port 1 to leaf2 port 2")
}

func TestSuspectsWithoutAFabric(t *testing.T) {
	suspects(t, sumUp(t, openMPI(1, 2)), "node2.example.org", "node1")
	suspects(t, sumUp(t, strings.Repeat(openMPI(1, 2), 100)+openMPI(3, 9)+openMPI(4, 9)+openMPI(9, 5)), "node9.example.org")

	var ring, alike string
	for i := range 64 {
		ring += openMPI(i, (i+1)%64)
		alike += fmt.Sprintf("node%d: status=12 vendor err 129\n", i)
	}
	if r := sumUp(t, ring); len(r.Suspects) != 1 || !strings.Contains(r.Suspects[0].Reason, "no host in common") {
		t.Errorf("suspects are %+v", r.Suspects)
	}
	suspects(t, sumUp(t, alike+"node5: mlx5_core 0000:3b:00.0 ens1: Link down\n"), "node5")
}

func TestNCCLsPeersAreNamedFromItsOwnLog(t *testing.T) {
	var log string
	for i := range 4 {
		log += fmt.Sprintf("gpu%d:7:7 [0] NCCL INFO Bootstrap : Using eth0:192.0.2.1%[1]d<0>\n", i)
	}
	for i := range 3 {
		log += fmt.Sprintf("gpu%d:7:9 [0] net_ib.cc:1 NCCL WARN NET/IB : Got completion from peer 192.0.2.13<400%[1]d> with status=12 opcode=0 len=0 vendor err 129 (Recv)\n", i)
	}
	suspects(t, sumUp(t, log), "gpu3")
}

func TestFirstFailureOfSeveralFiles(t *testing.T) {
	early := save(t, "oss2.log", "[Sun Mar  1 10:00:01 2026] ib0: failed send event (status=4, wrid=1 vend_err 51)\n")
	late := save(t, "oss1.log", "[Sun Mar  1 10:00:00 2026] nvme nvme0: RECV for CQE 0x1 failed with status WR flushed (5)\n"+
		"Mar  1 10:00:02 oss1 kernel: rpcrdma: Send: remote operation error (11/0x89)\n")
	r := sumUp(t, "", late, early)
	if r.First.Host != "oss2" || r.First.Status != 4 || r.First.File != early || r.Flushes != 1 || len(r.Groups) != 3 {
		t.Errorf("first is %+v of %+v", r.First, r)
	}
	result := run(t, "", "--summary", "absent.log", early)
	result.Fails(1, "absent.log")
	if !strings.Contains(result.Stdout, "local protection error") {
		t.Errorf("a missing file hid the other:\n%s", result.Stdout)
	}
	folder := run(t, "", "--summary", t.TempDir())
	if folder.Code != 1 || folder.Stdout != "" {
		t.Errorf("a folder gave exit code %d and %q", folder.Code, folder.Stdout)
	}
	run(t, "", "--against", "absent.topo", early).Fails(1, "absent.topo")
}

func TestFabricNamesGIDsAndPackets(t *testing.T) {
	fabric := save(t, "pair.topo", `Ca 1 "H-0002c90300000010" # "alpha mlx5_0"
[1](0002c90300000011) "H-0002c90300000020"[1](0002c90300000021) # lid 2 lmc 0 "beta mlx5_0" lid 11 4xEDR

Ca 1 "H-0002c90300000020" # "beta mlx5_0"
[1](0002c90300000021) "H-0002c90300000010"[1](0002c90300000011) # lid 11 lmc 0 "alpha mlx5_0" lid 2 4xEDR
`)
	for _, peer := range []string{"dgid=fe80::2:c903:0:21", "dlid=11", "remote_guid 0x0002c90300000020"} {
		run(t, "wc status 12, "+peer, "--against", fabric).Prints(", to beta at ")
	}
	const packet = "0002000b000a00020c40ffff00000240809e782d9a195f87d879e0007001037a00000fafd492a3e18736"
	run(t, packet, "--against", fabric).Prints("LID 2 (alpha mlx5_0) > 11 (beta mlx5_0)", "11 (beta mlx5_0)\n")
}

func TestLogsAndCapturesTogether(t *testing.T) {
	var job jobSummary
	run(t, openMPI(1, 2), "--summary", "--json", captureFile, "-", captureFile).JSON(&job)
	if job.Failures != 1 || len(job.Captures) != 2 || job.Captures[1].File != captureFile || job.Captures[1].Frames != 102 {
		t.Errorf("got %+v", job)
	}
	run(t, openMPI(1, 2), "--summary", captureFile, "-").Prints("1. node2", "\n\n"+captureFile+":\n102 frames")
}

func TestHostsOfFiles(t *testing.T) {
	for files, want := range map[string]string{
		"n1.log n2.log.gz -":                        "n1,n2,",
		"job.out job.err":                           ",",
		"n1/dmesg n1/messages n2/dmesg n2/messages": "n1,n1,n2,n2",
		"a/n1.log b/n2.log":                         "n1,n2",
		"192.0.2.1.log 192.0.2.2.log":               "192.0.2.1,192.0.2.2",
	} {
		if got := strings.Join(hostsOfFiles(strings.Fields(files)), ","); got != want {
			t.Errorf("%s are of %q, want %q", files, got, want)
		}
	}
}

func TestAFailureReportedTwiceIsOneConnection(t *testing.T) {
	var log string
	for from := range 3 {
		log += fmt.Sprintf("node%d: wc status 12\n", from) + openMPI(from, 9)
	}
	r := sumUp(t, log)
	suspects(t, r, "node9.example.org")
	if !strings.Contains(r.Suspects[0].Reason, "all 3 failed connections") {
		t.Errorf("suspects are %+v", r.Suspects)
	}
}

func TestAFailedCQIsNoCaseAgainstACable(t *testing.T) {
	fabric := save(t, "fabric.topo", leavesAndSpines())
	suspects(t, sumUp(t, "node3: mlx5_core 0000:3b:00.0: CQ error on CQN 0x41b, syndrome 0x1\n", "--against", fabric), "node3")
}
