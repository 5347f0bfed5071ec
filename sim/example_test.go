package sim_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// A message crosses a fat tree of 16 hosts. Here got stands for handling an error.
func Example() {
	fabric := got(sim.New(sim.Config{Topology: got(topo.FatTree(4))}))
	defer fabric.Close()

	open := func(name string) (*uverbs.Device, *uverbs.CQ, *uverbs.QP) {
		dev := got(uverbs.Open(got(fabric.FindHost(name)), ""))
		cq := got(dev.CreateCQ(uverbs.CQConfig{}))
		return dev, cq, got(got(dev.AllocPD()).CreateQP(uverbs.QPConfig{SendCQ: cq}))
	}
	near, _, sender := open("host-0-0-0")
	defer near.Close()
	far, cq, receiver := open("host-3-1-1")
	defer far.Close()

	mr := got(receiver.PD().Register(make([]byte, 64), uverbs.LocalWrite))
	if err := errors.Join(
		sender.Connect(receiver.Endpoint(), uverbs.ConnectConfig{}),
		receiver.Connect(sender.Endpoint(), uverbs.ConnectConfig{}),
		receiver.Recv(1, mr.Slice(0, 64)),
		sender.SendInline(1, 0, []byte("five switches later")),
	); err != nil {
		panic(err)
	}
	completions := make([]uverbs.Completion, 1)
	got(cq.Wait(context.Background(), completions))
	fmt.Printf("%s\n", mr.Bytes()[:completions[0].Len])
	// Output: five switches later
}
