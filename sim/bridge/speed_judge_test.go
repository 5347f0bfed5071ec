//go:build judge && linux

package bridge_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/bridge"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func star(b *testing.B, hosts int) bridge.Config {
	fabric := simtest.NewWith(b, sim.Config{Topology: must(topo.Generate(fmt.Sprint("star:", hosts)))})
	return bridge.Config{Hosts: fabric.Hosts(), Each: true}
}

// BenchmarkIdle reports the CPU time that it takes to serve hosts on each of which
// a program has opened a device and waits. Each iteration is a second.
func BenchmarkIdle(b *testing.B) {
	used := func() time.Duration {
		var usage unix.Rusage
		check(unix.Getrusage(unix.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	for _, hosts := range []int{2, 64} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			ctx, cancel := context.WithCancel(b.Context())
			cmd, config := exec.Command("ibv_asyncwatch"), star(b, hosts)
			lines, ended := bufio.NewReader(must(cmd.StdoutPipe())), make(chan error)
			go func() { ended <- bridge.Run(ctx, cmd, config) }()
			for range hosts {
				must(lines.ReadString('\n'))
			}

			before := used()
			for b.Loop() {
				time.Sleep(time.Second)
			}
			b.ReportMetric(100*float64(used()-before)/float64(b.Elapsed()), "%core")
			cancel()
			<-ended
		})
	}
}

// BenchmarkStart is a whole run of a program that does nothing.
func BenchmarkStart(b *testing.B) {
	for _, hosts := range []int{2, 64, 254} {
		b.Run(fmt.Sprint(hosts), func(b *testing.B) {
			for b.Loop() {
				check(bridge.Run(b.Context(), exec.Command("true"), star(b, hosts)))
			}
		})
	}
}

// BenchmarkSpinningRoundTrip sets ibv_rc_pingpong, polling on two hosts, against TCP over loopback.
func BenchmarkSpinningRoundTrip(b *testing.B) {
	const trips = 5000
	const script = `[ $DOORBELL_RANK = 0 ] && exec "$@"
		until "$@" host0 2>/dev/null; do sleep 0.05; done`
	for _, size := range []int{8, 4096} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			var rdma, tcp float64 // in µs
			for b.Loop() {
				cmd := exec.Command("sh", "-c", script, "sh", "ibv_rc_pingpong", "-s", strconv.Itoa(size), "-n", strconv.Itoa(trips))
				var output strings.Builder
				cmd.Stdout = &output
				check(bridge.Run(b.Context(), cmd, star(b, 2)))
				rdma += must(strconv.ParseFloat(regexp.MustCompile(`([\d.]+) usec/iter`).FindStringSubmatch(output.String())[1], 64))
				tcp += float64(tcpRoundTrips(trips, size).Microseconds()) / trips
			}
			b.ReportMetric(rdma/float64(b.N), "µs/trip")
			b.ReportMetric(tcp/float64(b.N), "µs/TCP-trip")
			b.ReportMetric(rdma/tcp, "×TCP")
		})
	}
}

// tcpRoundTrips times two threads that block in read, as two programs would.
func tcpRoundTrips(trips, size int) time.Duration {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	blocking := func(conn net.Conn) *os.File {
		defer conn.Close()
		file := must(conn.(*net.TCPConn).File())
		check(unix.SetNonblock(int(file.Fd()), false))
		return file
	}
	client, server := blocking(must(net.Dial("tcp", listener.Addr().String()))), blocking(must(listener.Accept()))
	defer client.Close()
	go func() {
		defer server.Close()
		message := make([]byte, size)
		for range trips {
			must(io.ReadFull(server, message))
			must(server.Write(message))
		}
	}()
	message, began := make([]byte, size), time.Now()
	for range trips {
		must(client.Write(message))
		must(io.ReadFull(client, message))
	}
	return time.Since(began)
}
