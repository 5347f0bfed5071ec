package export_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/export"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// deafHost misaddresses its requests for one LID's counters, so they time out.
type deafHost struct {
	host.Host
	to ib.LID
}

type deafFile struct {
	host.File
	to ib.LID
}

func (h deafHost) Open(path string) (host.File, error) {
	f, err := h.Host.Open(path)
	return deafFile{f, h.to}, err
}

func (f deafFile) Write(p []byte, lent ...[]byte) (int, error) {
	if d := trace.ParseDatagram(p); d.LID == f.to && d.Message.Class() == mad.ClassPerformance {
		header := abi.Decode[abi.MADHdr](p)
		header.LID.Set(999)
		p = bytes.Clone(p)
		copy(p, abi.Bytes(&header))
	}
	return f.File.Write(p, lent...)
}

func count(lines []string, parts ...string) (n int) {
lines:
	for _, line := range lines {
		for _, part := range parts {
			if !strings.Contains(line, part) {
				continue lines
			}
		}
		n++
	}
	return n
}

func TestDeadNodeCostsOnlyItsOwnSeries(t *testing.T) {
	graph, err := topo.Star(3)
	if err != nil {
		t.Fatal(err)
	}
	graph.Nodes[1].Description = "odd \"\xff\n"
	graph.Nodes[2].Port(1).LID = 77
	f := simtest.NewWith(t, sim.Config{Topology: graph})
	lines := samples(t, clitest.Process{Local: deafHost{f.Host(0), 77}}.Run(t, export.Command(), "--once", "--fabric").OK())
	for _, tc := range []struct {
		parts []string
		want  int
	}{
		{[]string{"rdma_fabric_up 1"}, 1},
		{[]string{"rdma_fabric_node_up", "} 1"}, 3},
		{[]string{"rdma_fabric_node_up", `"host2`, "} 0"}, 1},
		{[]string{"rdma_fabric_port_info"}, 6},
		{[]string{"rdma_fabric_port_receive_bytes_total"}, 5},
		{[]string{"rdma_fabric_port_receive_bytes_total", "} 0"}, 0},
		{[]string{"_total", `"host2`}, 0},
		{[]string{"rdma_fabric_port_errors_total", `node="odd \"\\xff\\n"`, "} 0"}, 12},
		{[]string{"rdma_port_errors_total"}, 12},
	} {
		if got := count(lines, tc.parts...); got != tc.want {
			t.Errorf("%d lines with %q, want %d", got, tc.parts, tc.want)
		}
	}
}
