package cm_test

import (
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// These report the CPU time of the whole process: both ends, and the kernel or the simulator between them.

func processTime() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func reportCPU(b *testing.B, op func()) {
	before := processTime()
	for b.Loop() {
		op()
	}
	b.ReportMetric(float64(processTime()-before)/float64(b.N), "ns/op")
}

// onEachNetwork serves every connection, and gives the benchmark a way to make one.
func onEachNetwork(b *testing.B, serve func(net.Conn), bench func(b *testing.B, dial func() net.Conn)) {
	run := func(b *testing.B, l net.Listener, dial func() net.Conn) {
		var server sync.WaitGroup
		server.Go(func() {
			for c, err := l.Accept(); err == nil; c, err = l.Accept() {
				server.Go(func() {
					defer c.Close()
					serve(c)
				})
			}
		})
		bench(b, dial)
		check(b, l.Close())
		server.Wait()
	}
	b.Run("impl=tcp", func(b *testing.B) {
		l := must(net.Listen("tcp", "127.0.0.1:0"))
		run(b, l, func() net.Conn { return must(net.Dial("tcp", l.Addr().String())) })
	})
	b.Run("impl=stream", func(b *testing.B) {
		_, r := simulated(b, "pair")
		l := must(cm.ListenStream(b.Context(), r.server, r.at(0), cm.StreamConfig{}))
		run(b, l, func() net.Conn {
			return must(cm.DialStream(b.Context(), r.client, l.Addr().String(), cm.StreamConfig{}))
		})
	})
}

// BenchmarkBytes sends one MiB, in writes of 64 KiB.
func BenchmarkBytes(b *testing.B) {
	const piece = 64 << 10
	discard := func(c net.Conn) {
		for buf := make([]byte, piece); ; {
			if _, err := c.Read(buf); err != nil {
				return
			}
		}
	}
	onEachNetwork(b, discard, func(b *testing.B, dial func() net.Conn) {
		c, buf := dial(), make([]byte, piece)
		reportCPU(b, func() {
			for range 1 << 20 / piece {
				must(c.Write(buf))
			}
		})
		check(b, c.Close())
	})
}

// BenchmarkConnect makes a connection and closes it, with the devices held open as by a busy program.
func BenchmarkConnect(b *testing.B) {
	onEachNetwork(b, func(c net.Conn) { _, _ = io.ReadAll(c) }, func(b *testing.B, dial func() net.Conn) {
		defer dial().Close()
		reportCPU(b, func() { check(b, dial().Close()) })
	})
	b.Run("impl=conn", func(b *testing.B) {
		_, r := simulated(b, "pair")
		l, address := r.listen(b, cm.Config{})
		ctx := b.Context()
		r.conns(b, cm.Config{}, cm.Config{})
		reportCPU(b, func() {
			accepted := start(func() (*cm.Conn, error) { return l.Accept(ctx) })
			client, server := must(cm.Dial(ctx, r.client, address, cm.Config{})), must(accepted())
			check(b, client.Close())
			check(b, server.Close())
		})
	})
}
