package sa_test

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func Example() {
	fabric, _ := sim.New(sim.Config{})
	defer fabric.Close()
	port, err := umad.Open(fabric.Host(0), umad.Config{})
	if err != nil {
		panic(err)
	}
	defer port.Close()
	ctx, client := context.Background(), &sa.Client{Port: port}

	adapters, err := sa.Table(ctx, client, mad.NodeRecord{NodeInfo: mad.NodeInfo{NodeType: ib.CA}})
	if err != nil {
		panic(err)
	}
	for _, node := range adapters {
		path, err := client.Path(ctx, mad.PathRecord{DLID: node.LID})
		fmt.Println(node.NodeDescription.Description, path.Rate, path.PKey, err)
	}
	// Output:
	// host0 100 Gb/s 0xffff <nil>
	// host1 100 Gb/s 0xffff <nil>
}
