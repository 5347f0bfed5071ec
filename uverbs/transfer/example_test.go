package transfer_test

import (
	"context"
	"fmt"
	"log"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

func Example() {
	ctx, secret := context.Background(), []byte("known to both")
	fabric := must(sim.New(sim.Config{})) // on real hosts, uverbs.Local() takes the place of fabric.Host
	defer fabric.Close()

	server := must(transfer.New(ctx, fabric.Host(1), transfer.Config{Listen: ":7000", Secret: secret}))
	defer server.Close()
	inbox := must(server.Register(make([]byte, 12))).Descriptor() // send this to the client

	client := must(transfer.New(ctx, fabric.Host(0), transfer.Config{Secret: secret}))
	defer client.Close()
	letter := must(client.Register([]byte("hello, world")))
	peer := must(client.Dial(ctx, "host1:7000"))
	fmt.Println(peer.Write(ctx, inbox, letter, transfer.Range{Len: 12}))
	fmt.Println(peer.Notify(ctx, inbox, []byte("landed")))

	notice := must(server.NextNotice(ctx))
	fmt.Printf("%s: %s\n", notice.Message, notice.Buffer.Bytes())
	// Output:
	// <nil>
	// <nil>
	// landed: hello, world
}
