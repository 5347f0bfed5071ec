package pingpong_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// peer is a server that a test makes misbehave.
type peer struct {
	t    *testing.T
	conn net.Conn
	cq   *uverbs.CQ
	qp   *uverbs.QP
	mr   *uverbs.MR
}

// against runs an RC client, in virtual time, whose server is serve.
func against(t *testing.T, flags string, serve func(*peer), judge func(clitest.Result)) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		dev := must(uverbs.Open(fabric.Host(1), ""))
		defer dev.Close()
		pd := must(dev.AllocPD())
		p := &peer{t: t, cq: must(dev.CreateCQ(uverbs.CQConfig{})), mr: must(pd.Register(make([]byte, 4096), uverbs.LocalWrite))}
		p.qp = must(pd.CreateQP(uverbs.QPConfig{SendCQ: p.cq}))
		listener := must(fabric.Host(1).Listen(t.Context(), ":18515"))
		defer listener.Close()
		served := make(chan struct{})
		go func() {
			defer close(served)
			p.conn = must(listener.Accept())
			serve(p)
		}()
		args := strings.Fields("rc host1 -e -m 4096 " + flags)
		result := clitest.Process{Local: fabric.Host(0)}.Run(t, pingpong.Command(), args...)
		<-served
		p.conn.Close()
		judge(result)
	})
}

func (p *peer) read(size int) string {
	b := make([]byte, size)
	must(io.ReadFull(p.conn, b))
	return string(b)
}

func (p *peer) exchange() {
	var client uverbs.Endpoint
	must(fmt.Sscanf(p.read(52), "%x:%x:%x:", &client.LID, &client.QPN, &client.PSN))
	check(p.qp.Connect(client, uverbs.ConnectConfig{}))
	e := p.qp.Endpoint()
	fmt.Fprintf(p.conn, "%04x:%06x:%06x:%032x\x00", e.LID, e.QPN, e.PSN, 0)
	p.read(5)
}

// echo sends back what change makes of the next message.
func (p *peer) echo(change func([]byte) []byte) {
	c := make([]uverbs.Completion, 1)
	check(p.qp.Recv(1, p.mr.Slice(0, 4096)))
	must(p.cq.Wait(p.t.Context(), c))
	check(p.qp.Send(2, 0, p.mr.Slice(0, len(change(p.mr.Bytes())))))
	must(p.cq.Wait(p.t.Context(), c))
}

func unchanged(b []byte) []byte { return b }

func TestBadPeers(t *testing.T) {
	for _, tc := range []struct {
		name, flags string
		serve       func(*peer)
		phrase      string
	}{
		{"hangs up", "", func(p *peer) { p.read(52); p.conn.Close() }, "hung up"},
		{"says nothing", "", func(*peer) {}, "silent for 10s"},
		{"is a web server", "", func(p *peer) { fmt.Fprintf(p.conn, "%-60s", "HTTP/1.1 400 Bad Request\r\n") }, "no pingpong"},
		{"stops", "--timeout 1s", func(p *peer) { p.exchange(); p.echo(unchanged) }, "silent for 1s, with 1 of 1000 messages received"},
		{"dies", "", func(p *peer) { p.exchange(); p.qp.Close() }, "Failed status transport retry counter exceeded (12) for wr_id 2\n"},
		{"flips a bit", "-c", func(p *peer) {
			p.exchange()
			p.echo(unchanged)
			p.echo(func(b []byte) []byte { b[3001] ^= 1; return b })
		}, "message 2: invalid data in page 0: byte 3001"},
		{"swaps packets", "-c", func(p *peer) {
			p.exchange()
			p.echo(func(b []byte) []byte { copy(b[1024:], b[2048:3072]); return b })
		}, "invalid data"},
		{"sends less", "-c", func(p *peer) {
			p.exchange()
			p.echo(func(b []byte) []byte { return b[:100] })
		}, "100 bytes, not 4096"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			against(t, tc.flags, tc.serve, func(r clitest.Result) { r.Fails(1, tc.phrase) })
		})
	}
}

// A peer whose last ACK was lost sends again, long after the client has all it needs.
func TestQPStaysUntilThePeerHasFinished(t *testing.T) {
	against(t, "-n 1", func(p *peer) {
		p.exchange()
		p.echo(unchanged)
		time.Sleep(2 * time.Second)
		c := make([]uverbs.Completion, 1)
		check(p.qp.Send(3, 0))
		must(p.cq.Wait(p.t.Context(), c))
		if c[0].Err() != nil {
			t.Errorf("the client's QP has gone: %v", c[0].Err())
		}
		fmt.Fprint(p.conn, "f")
	}, func(r clitest.Result) { r.Prints("1 iters in 0.00 seconds") })
}

func TestNoServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		process := clitest.Process{Local: simtest.New(t).Host(0)}
		process.Run(t, pingpong.Command(), "rc", "host1").Fails(1, "couldn't connect to host1:18515", "start the server")
		process.Run(t, pingpong.Command(), "rc", "host1:18515").Fails(2, "its port as -p 18515")
	})
}

func TestInterruptedServerLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Hour, cancel)
		clitest.Process{Local: simtest.New(t).Host(0), Context: ctx}.Run(t, pingpong.Command(), "srq").Fails(130, "interrupted")
	})
}
