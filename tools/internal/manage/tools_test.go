package manage_test

import (
	"context"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/counters"
	"github.com/doorbell-rdma/doorbell/tools/internal/discover"
	"github.com/doorbell-rdma/doorbell/tools/internal/export"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/tools/internal/qos/check"
	"github.com/doorbell-rdma/doorbell/tools/internal/qos/measure"
	"github.com/doorbell-rdma/doorbell/tools/internal/query"
	"github.com/doorbell-rdma/doorbell/tools/internal/route"
	"github.com/doorbell-rdma/doorbell/tools/internal/stat"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// use is a command line, and a part of what it prints on two hosts and a switch.
type use struct {
	command    func() *cobra.Command
	args, want string
}

var (
	withoutSMPs = []use{
		{query.Command, "nodes", `"host1"`},
		{query.Command, "path 3", "100 Gb/s"},
		{query.Command, "portcounters 1 2", "PortXmitData"},
		{counters.Command, "", `"host0" port 1, LID 2`},
		{counters.Command, "1", `"switch0"  1    2`},
	}
	withSMPs = []use{
		{discover.Command, "", `"host1"`},
		{query.Command, "nodedesc 0,1,2", `"host1"`},
		{query.Command, "sminfo", "master"},
		{route.Command, "host1", "4xEDR"},
		{counters.Command, "--all", `"host1"`},
		{check.Command, "", "4 ports are up"},
		{export.Command, "--once --fabric", `rdma_fabric_port_transmit_bytes_total{guid="0x02`},
	}
)

func TestToolsWorkOnAMultiPlaneAdapter(t *testing.T) {
	process := clitest.Process{Local: simtest.NewWith(t, sim.Config{Kind: sim.HostKind{MultiPlane: true}}).Host(0)}
	for _, device := range []string{"", " -d mlx5_0", " -d smi0"} {
		for _, u := range slices.Concat(withoutSMPs, withSMPs) {
			process.Run(t, u.command(), strings.Fields(u.args+device)...).Prints(u.want)
		}
	}
	process.Run(t, stat.Command(), "--reset-violations").Prints("mlx5_0")
}

// server is a host that says when its program listens.
type server struct {
	host.Host
	listening chan struct{}
}

func (s server) Listen(ctx context.Context, address string) (net.Listener, error) {
	defer close(s.listening)
	return s.Host.Listen(ctx, address)
}

func TestQoSMeasurePredictsOnAMultiPlaneAdapter(t *testing.T) {
	fabric := simtest.NewWith(t, sim.Config{Kind: sim.HostKind{MultiPlane: true}})
	peer, served := server{fabric.Host(1), make(chan struct{})}, make(chan clitest.Result, 1)
	go func() { served <- clitest.Process{Local: peer}.Run(t, measure.Command()) }()
	select {
	case <-peer.listening:
	case r := <-served:
		t.Fatal("the server ended: ", r.Stderr)
	}
	var doc struct {
		Flows []struct {
			Predicted *float64 `json:"predicted_share"`
		}
	}
	clitest.Process{Local: fabric.Host(0)}.Run(t, measure.Command(), "host1", "--duration", "1ms", "--json").JSON(&doc)
	(<-served).OK()
	if doc.Flows[0].Predicted == nil {
		t.Error("the tables on the path were not read")
	}
}

func TestToolsOnAVirtualFunction(t *testing.T) {
	process := clitest.Process{Local: simtest.NewWith(t, sim.Config{Kind: sim.HostKind{VirtualFunction: true}}).Host(0)}
	for _, u := range withoutSMPs {
		process.Run(t, u.command(), strings.Fields(u.args)...).Prints(u.want)
	}
	process.Run(t, discover.Command()).Fails(1, "a virtual function cannot send subnet management packets")
}

func TestANameNeedsNoSubnetManager(t *testing.T) {
	clitest.Run(t, query.Command(), "--topology", "fattree:4", "--no-sm", "nodedesc", "host-3-1-1").Prints(`"host-3-1-1"`)
}

func TestRouteAndDiscoverAgreeOnSpeeds(t *testing.T) {
	// Each change is to what host2 answers, unless it is to be everyone's.
	for name, tc := range map[string]struct {
		everyone, host2 func(mad.Message)
		want            string
	}{
		"a stray extended speed": {everyone: func(m mad.Message) {
			managetest.Edit(m, func(p *mad.PortInfo) { p.CapabilityMask &^= mad.HasExtendedSpeeds })
		}, want: "4xQDR"},
		"an extended speed at one end": {host2: func(m mad.Message) {
			managetest.Edit(m, func(p *mad.PortInfo) { p.CapabilityMask &^= mad.HasExtendedSpeeds })
		}, want: "4xQDR"},
		"FDR10 with another vendor's end": {everyone: func(m mad.Message) {
			managetest.Edit(m, func(n *mad.NodeInfo) { n.VendorID = mad.VendorMellanox })
			managetest.Edit(m, func(p *mad.PortInfo) { p.SetSpeed(ib.QDR) })
			managetest.Edit(m, func(p *mad.MellanoxPortInfo) { p.LinkSpeedActive = 1 })
		}, host2: func(m mad.Message) {
			managetest.Edit(m, func(n *mad.NodeInfo) { n.VendorID = 0x1175 })
		}, want: "4xFDR10"},
	} {
		process := clitest.Process{Local: managetest.New(t, sim.SubnetManager{}).Tamper(func(m mad.Message) mad.Message {
			if tc.everyone != nil {
				tc.everyone(m)
			}
			if tc.host2 != nil && slices.Equal(m.Route(), managetest.Host2.Route) {
				tc.host2(m)
			}
			return m
		})}
		for _, output := range []string{
			process.Run(t, discover.Command()).OK(),
			process.Run(t, route.Command(), "host1", "host2").OK(),
			process.Run(t, route.Command(), "host2", "host1").OK(),
		} {
			link := regexp.MustCompile(`"host2".*?(4x\w+)|(4x\w+).*"host2"`).FindStringSubmatch(output)
			if link == nil || link[1]+link[2] != tc.want {
				t.Errorf("%s: host2's link is not %s in\n%s", name, tc.want, output)
			}
		}
	}
}
