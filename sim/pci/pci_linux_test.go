package pci_test

import (
	"context"
	"encoding/binary"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/vfiouser/vfiotest"
	"github.com/doorbell-rdma/doorbell/sim/pci"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/umad/trace"
)

// Opcodes and statuses of Linux's mlx5_ifc.h.
const (
	initHCA, enableHCA, allocPD, deallocPD, createTIR = 0x102, 0x104, 0x800, 0x801, 0x900
	ok, badOperation, badState, badResource           = 0, 2, 4, 5
)

var be = binary.BigEndian

func firstHost(t *testing.T, graph *topo.Graph) (*sim.Host, *net.UnixListener) {
	fabric, err := sim.New(sim.Config{Topology: graph})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { fabric.Close() })
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(t.TempDir(), "s")})
	if err != nil {
		t.Fatal(err)
	}
	return fabric.Host(0), listener
}

// guest has its command queue at 0x1000.
type guest struct {
	vfiotest.Client
	queue *os.File
}

func boot(t *testing.T, socket net.Addr) guest {
	conn, err := net.DialUnix("unix", nil, socket.(*net.UnixAddr))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	g := guest{Client: vfiotest.Client{T: t, Conn: conn}}
	g.queue = g.Share(0x1000, 0x1000)
	g.Write(7, 4, []byte{6, 0})
	g.Write(0, 0x14, be.AppendUint32(nil, 0x1000))
	return g
}

// run expects a command to end with that status, and returns the third word of its reply.
func (g guest) run(opcode uint16, argument uint32, want byte) uint32 {
	g.T.Helper()
	entry := []byte{0: 7, 7: 16, 59: 16, 63: 1}
	be.PutUint16(entry[16:], opcode)
	be.PutUint32(entry[24:], argument)
	if _, err := g.queue.WriteAt(entry, 0); err != nil {
		g.T.Fatal(err)
	}
	g.Write(0, 0x18, be.AppendUint32(nil, 1))
	if _, err := g.queue.ReadAt(entry, 0); err != nil || entry[63] != 0 || entry[32] != want {
		g.T.Fatalf("command %#x: delivery %#x, status %d, %v; want status %d", opcode, entry[63], entry[32], err, want)
	}
	return be.Uint32(entry[40:])
}

func TestNextGuestFindsAFreshAdapter(t *testing.T) {
	host, listener := firstHost(t, nil)
	var logged, traced strings.Builder
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() {
		ended <- pci.Serve(ctx, listener, host, pci.Config{
			Log: func(text string) { logged.WriteString(text + "\n") }, Trace: trace.Command, Watch: trace.Print(&traced),
		})
	}()

	first := boot(t, listener.Addr())
	first.run(enableHCA, 0, ok)
	first.run(initHCA, 0, ok)
	first.run(createTIR, 0, badOperation)
	pd := first.run(allocPD, 0, ok)
	first.Conn.Close()

	second := boot(t, listener.Addr())
	second.run(allocPD, 0, badState)
	second.run(enableHCA, 0, ok)
	second.run(initHCA, 0, ok)
	second.run(deallocPD, pd, badResource)

	cancel()
	if err := <-ended; err != nil {
		t.Error(err)
	}
	if !strings.Contains(logged.String(), "refused CREATE_TIR") || !strings.Contains(traced.String(), "host0 mlx5_0 ALLOC_PD -> OK pd=") {
		t.Errorf("logged:\n%s\ntraced:\n%s", &logged, &traced)
	}
}

func TestEthernetIsRefused(t *testing.T) {
	graph, err := topo.RoCE(2)
	if err != nil {
		t.Fatal(err)
	}
	host, listener := firstHost(t, graph)
	if err := pci.Serve(t.Context(), listener, host, pci.Config{}); err == nil || !strings.Contains(err.Error(), "only InfiniBand") {
		t.Errorf("got %v", err)
	}
}
