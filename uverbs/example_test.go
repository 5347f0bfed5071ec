package uverbs_test

import (
	"context"
	"fmt"
	"log"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// This sends a message between two simulated hosts. With uverbs.Local() for the
// host, the same code drives a real adapter.
func Example() {
	fabric := must(sim.New(sim.Config{}))
	defer func() { ok(fabric.Close()) }()
	alice, bob := newEnd(fabric.Host(0)), newEnd(fabric.Host(1))
	defer func() { ok(alice.dev.Close()) }()
	defer func() { ok(bob.dev.Close()) }()

	// Real hosts would swap their endpoints as text, over TCP or any other way.
	ok(alice.qp.Connect(bob.qp.Endpoint(), uverbs.ConnectConfig{}))
	ok(bob.qp.Connect(alice.qp.Endpoint(), uverbs.ConnectConfig{}))

	ok(bob.qp.Recv(1, bob.mr.Slice(0, 64)))
	n := copy(alice.mr.Bytes(), "hello over RDMA")
	ok(alice.qp.Send(2, 0, alice.mr.Slice(0, n)))

	done := make([]uverbs.Completion, 1)
	must(bob.cq.Wait(context.Background(), done))
	ok(done[0].Err())
	fmt.Printf("%s\n", bob.mr.Bytes()[:done[0].Len])
	// Output: hello over RDMA
}

type end struct {
	dev *uverbs.Device
	mr  *uverbs.MR
	cq  *uverbs.CQ
	qp  *uverbs.QP
}

func newEnd(h host.Host) *end {
	dev := must(uverbs.Open(h, ""))
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(uverbs.CQConfig{}))
	return &end{dev, must(pd.Register(make([]byte, 4096), uverbs.LocalWrite)), cq, must(pd.CreateQP(uverbs.QPConfig{SendCQ: cq}))}
}

func ok(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	ok(err)
	return v
}
