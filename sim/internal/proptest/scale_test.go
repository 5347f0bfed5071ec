package proptest_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// These tests run in real time. Their QPs have no retries, and an ACK timeout
// that is ample for the modelled fabric and far less than simulating it takes.
// So one timeout that hardware would not have had fails them.
var impatient = uverbs.ConnectConfig{Timeout: 250 * time.Microsecond, Retries: new(0), RNRRetries: new(0)}

const (
	blockSize = 5000 // two packets
	laps      = 4
)

// member is a host with a goroutine of its own. For each QP it has a block to
// write from, one that the peer writes to, and one to read that back into.
type member struct {
	host  *sim.Host
	pd    *uverbs.PD
	cq    *uverbs.CQ
	mr    *uverbs.MR
	qps   []*uverbs.QP
	peers []uverbs.Remote
}

func (m *member) block(qp, kind int) (from, to int) {
	from = (3*qp + kind) * blockSize
	return from, from + blockSize
}

func newMember(t *testing.T, h *sim.Host, qps int) *member {
	dev := must(uverbs.Open(h, ""))
	t.Cleanup(func() { dev.Close() })
	pd := must(dev.AllocPD())
	m := &member{host: h, pd: pd, cq: must(dev.CreateCQ(uverbs.CQConfig{})), peers: make([]uverbs.Remote, qps)}
	m.mr = must(pd.Register(make([]byte, 3*qps*blockSize), uverbs.RemoteWrite|uverbs.RemoteRead))
	for range qps {
		m.qps = append(m.qps, must(pd.CreateQP(uverbs.QPConfig{SendCQ: m.cq, Sends: 4, Recvs: 1})))
	}
	return m
}

// mesh connects each host to those 1, 8, 15 and so on places either side of it.
func mesh(t *testing.T, hosts []*sim.Host, qps int) (members []*member) {
	for _, h := range hosts {
		members = append(members, newMember(t, h, qps))
	}
	for i, a := range members {
		for q := 0; q < qps; q += 2 {
			b := members[(i+1+q/2*7%(len(members)-1))%len(members)]
			must(0, a.qps[q].Connect(b.qps[q+1].Endpoint(), impatient))
			must(0, b.qps[q+1].Connect(a.qps[q].Endpoint(), impatient))
			there, _ := b.block(q+1, 1)
			here, _ := a.block(q, 1)
			a.peers[q], b.peers[q+1] = b.mr.Remote().At(there), a.mr.Remote().At(here)
		}
	}
	return members
}

// lap writes a block through every QP and reads it back. A member that dawdles
// leaves the fabric to the others, or to its own timer.
func (m *member) lap(ctx context.Context, dawdle bool) error {
	memory, random := m.mr.Bytes(), seededBytes(m.host.Seed())
	for q, qp := range m.qps {
		from, to := m.block(q, 0)
		must(random.Read(memory[from:to]))
		must(0, qp.Write(0, uverbs.Unsignaled, m.peers[q], m.mr.Slice(from, to)))
		must(0, qp.Read(uint64(q), 0, m.peers[q], m.mr.Slice(m.block(q, 2))))
	}
	if dawdle {
		time.Sleep(10 * impatient.Timeout)
	}
	var done [1]uverbs.Completion
	for range m.qps {
		if _, err := m.cq.Wait(ctx, done[:]); err != nil {
			return err
		}
		if err := done[0].Err(); err != nil {
			return fmt.Errorf("%s: %w", m.host.Name(), err)
		}
		written, _ := m.block(int(done[0].ID), 0)
		if read, _ := m.block(int(done[0].ID), 2); !bytes.Equal(memory[written:][:blockSize], memory[read:][:blockSize]) {
			return fmt.Errorf("%s: QP %d read back other bytes than it wrote", m.host.Name(), done[0].ID)
		}
	}
	return nil
}

func runLaps(t *testing.T, members []*member) {
	group, ctx := errgroup.WithContext(t.Context())
	for i, m := range members {
		group.Go(func() (err error) {
			for lap := 0; lap < laps && err == nil; lap++ {
				err = m.lap(ctx, lap == 0 || (i+lap)%3 == 0)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, m := range members {
		counters := must(m.host.Counters("mlx5_0", 1))
		if reads := counters["rx_read_requests"]; reads != uint64(laps*len(m.qps)) || counters["duplicate_request"] != 0 {
			t.Errorf("%s served %d reads, and has the counters %v", m.host.Name(), reads, counters)
		}
	}
}

func TestAThousandQPsOnAHundredHosts(t *testing.T) {
	for _, topology := range []string{"fattree:8", "roce:50+50"} {
		t.Run(topology, func(t *testing.T) {
			f := simtest.NewWith(t, sim.Config{Topology: must(topo.Generate(topology))})
			runLaps(t, mesh(t, f.Hosts()[:100], 10))
		})
	}
}

// t.Parallel would run only as many at once as there are processors.
func TestFiftyFabricsAtOnce(t *testing.T) {
	const fabrics = 50
	var built, finished sync.WaitGroup
	built.Add(fabrics)
	for i := range fabrics {
		finished.Go(func() {
			ready := sync.OnceFunc(built.Done)
			defer ready() // if the subtest is not chosen, or fails early
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				f := simtest.NewWith(t, sim.Config{Topology: must(topo.Generate([]string{"star:4", "roce:2+2"}[i%2])), Seed: uint64(i)})
				members := mesh(t, f.Hosts(), 4)
				ready()
				built.Wait()
				runLaps(t, members)
				passMessage(t, f)
			})
		})
	}
	finished.Wait()
}

// passMessage dials a stream, which takes the timers of MADs and of the connection manager.
func passMessage(t *testing.T, f *sim.Fabric) {
	side := streamSide{Buffer: 4096, Writes: []int{blockSize}, Reads: []int{blockSize}}
	ends := [2]*streamEnd{{streamSide: side}, {streamSide: side, sent: bytes.Repeat([]byte{7}, blockSize)}}
	openStreams(t, f, ends)
	var writing sync.WaitGroup
	writing.Go(ends[1].write)
	received, err := io.ReadAll(ends[0])
	if writing.Wait(); err != nil || ends[1].writeErr != nil || !bytes.Equal(received, ends[1].sent) {
		t.Errorf("read %d of %d bytes: %v; the writer: %v", len(received), blockSize, err, ends[1].writeErr)
	}
}
