package sim_test

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// A write outlives the loss of its first packet, but not a cut cable.
func ExampleFabric_Inject() {
	fabric := got(sim.New(sim.Config{}))
	defer fabric.Close()
	var (
		cqs [2]*uverbs.CQ
		qps [2]*uverbs.QP
		mrs [2]*uverbs.MR
	)
	for i, h := range fabric.Hosts() {
		dev := got(uverbs.Open(h, ""))
		defer dev.Close()
		pd := got(dev.AllocPD())
		mrs[i] = got(pd.Register(make([]byte, 16<<10), uverbs.RemoteWrite))
		cqs[i] = got(dev.CreateCQ(uverbs.CQConfig{}))
		qps[i] = got(pd.CreateQP(uverbs.QPConfig{SendCQ: cqs[i]}))
	}
	for i, qp := range qps {
		if err := qp.Connect(qps[1-i].Endpoint(), uverbs.ConnectConfig{Retries: new(2)}); err != nil {
			panic(err)
		}
	}

	for _, fault := range []sim.Fault{
		sim.Drop(sim.Packets{Traffic: sim.DataTraffic}).Nth(1),
		sim.Cut(fabric.Host(1).Node().Port(1)),
	} {
		injection := got(fabric.Inject(fault))
		if err := qps[0].Write(1, 0, mrs[1].Remote(), mrs[0].Slice(0, 16<<10)); err != nil {
			panic(err)
		}
		var done [1]uverbs.Completion
		got(cqs[0].Wait(context.Background(), done[:]))
		fmt.Println(injection.Hits(), "hit:", done[0].Status)
		injection.Stop()
	}
	// Output:
	// 1 hit: success
	// 1 hit: transport retry counter exceeded
}
