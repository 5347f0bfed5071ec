package cm_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// HTTP over RDMA between two simulated hosts. On real machines, each passes uverbs.Local() as its host.
func Example_http() {
	fabric, err := sim.New(sim.Config{})
	if err != nil {
		panic(err)
	}
	defer fabric.Close()

	listener, err := cm.ListenStream(context.Background(), fabric.Host(0), ":8080", cm.StreamConfig{})
	if err != nil {
		panic(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		local := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		fmt.Fprintln(w, "hello from", local, "over", local.Network())
	})}
	go server.Serve(listener) //nolint:errcheck // it returns at Close
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return cm.DialStream(ctx, fabric.Host(1), address, cm.StreamConfig{})
		},
	}}
	defer client.CloseIdleConnections()
	response, err := client.Get("http://host0:8080/")
	if err != nil {
		panic(err)
	}
	defer response.Body.Close()
	must(io.Copy(os.Stdout, response.Body))
	// Output: hello from 10.0.0.1:8080 over rdma
}

// A server that brings its own QP, so that a receive is posted before the client can send.
func ExampleRequest_Accept() {
	ctx := context.Background()
	fabric := must(sim.New(sim.Config{}))
	defer fabric.Close()
	listener := must(cm.Listen(ctx, fabric.Host(0), ":7471", cm.Config{}))
	defer listener.Close()

	go func() {
		conn := must(cm.Dial(ctx, fabric.Host(1), "host0:7471", cm.Config{}))
		defer conn.Close()
		if err := conn.QP().SendInline(1, 0, []byte("hello")); err != nil {
			panic(err)
		}
		<-conn.Done()
	}()

	request := must(listener.Next(ctx))
	dev := must(uverbs.Open(fabric.Host(0), request.Device))
	defer dev.Close()
	pd, cq := must(dev.AllocPD()), must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(pd.CreateQP(uverbs.QPConfig{SendCQ: cq}))
	mr := must(pd.Register(make([]byte, 64), uverbs.LocalWrite))
	if err := qp.Recv(1, mr.Slice(0, 64)); err != nil {
		panic(err)
	}
	conn := must(request.Accept(ctx, qp, nil))
	defer conn.Close()

	done := make([]uverbs.Completion, 1)
	must(cq.Wait(ctx, done))
	fmt.Printf("%s from %v\n", mr.Bytes()[:done[0].Len], conn.Remote.Addr())
	// Output: hello from 10.0.0.2
}

func ExampleDial_refused() {
	fabric := must(sim.New(sim.Config{}))
	defer fabric.Close()
	_, err := cm.Dial(context.Background(), fabric.Host(1), "host0:7471", cm.Config{})
	fmt.Println(err)
	// Output: dial rdma 10.0.0.1:7471: connection refused because nothing listens on that port (reason 8, invalid service ID)
}
