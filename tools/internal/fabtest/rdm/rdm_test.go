package rdm_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/rdm"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const hosts = 3

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

type node struct {
	*rdm.Endpoint
	cq *uverbs.CQ
	mr *uverbs.MR
}

// open gives each host an endpoint with a receive for each host. They share a vector, in the order of the hosts.
func open(t *testing.T, topology string) (*sim.Fabric, []node) {
	fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.Generate(topology))})
	var nodes []node
	var vector rdm.Vector
	for _, h := range fabric.Hosts() {
		device := must(uverbs.Open(h, ""))
		pd, cq := must(device.AllocPD()), must(device.CreateCQ(uverbs.CQConfig{Depth: 64}))
		n := node{must(rdm.Open(pd, rdm.Config{QP: uverbs.QPConfig{SendCQ: cq, Sends: 4, Recvs: 4}, Vector: &vector})), cq, must(pd.Register(make([]byte, hosts), uverbs.LocalWrite))}
		t.Cleanup(func() { must(0, errors.Join(n.Close(), device.Close())) })
		for i := range hosts {
			if n.SRQ != nil {
				must(0, n.SRQ.Recv(uint64(i), n.mr.Slice(i, i+1)))
			} else {
				must(0, n.QP.Recv(uint64(i), n.mr.Slice(i, i+1)))
			}
		}
		vector.Insert(n.Address())
		nodes = append(nodes, n)
	}
	return fabric, nodes
}

func TestAllSendToAllAtOnce(t *testing.T) {
	for _, topology := range []string{"star:3", "roce:3", "efa:3"} {
		synctest.Test(t, func(t *testing.T) {
			fabric, nodes := open(t, topology)
			if topology != "efa:3" {
				simtest.Inject(t, fabric, sim.Drop(sim.Packets{Opcodes: []packet.Opcode{packet.UD | packet.SendOnly}}).Rate(0.5))
			}
			var all sync.WaitGroup
			for i, n := range nodes {
				all.Go(func() {
					for peer := range rdm.Peer(hosts) { // itself too
						qp, to, err := n.Route(t.Context(), peer)
						must(0, err)
						must(0, qp.Post(&uverbs.Work{Op: uverbs.OpSend, To: to, Inline: [][]byte{{byte('a' + i)}}}))
					}
					for range 2 * hosts {
						var done [1]uverbs.Completion
						must(n.cq.Wait(t.Context(), done[:]))
						must(0, done[0].Err())
					}
					if got := slices.Sorted(slices.Values(n.mr.Bytes())); string(got) != "abc" {
						t.Errorf("on %s, host %d received %q", topology, i, got)
					}
				})
			}
			all.Wait()
		})
	}
}

func TestRouteToNobodyEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, nodes := open(t, "star:3")
		must(0, nodes[1].Close())
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, _, err := nodes[0].Route(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("to a closed endpoint: %v", err)
		}
		if _, _, err := nodes[0].Route(t.Context(), hosts); err == nil {
			t.Error("there is a route past the vector's end")
		}
	})
}
