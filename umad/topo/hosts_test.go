package topo_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestHosts(t *testing.T) {
	for descriptions, want := range map[string]string{
		"node7 mlx5_0|node8 mlx5_0| NODE7   hca-2 ":       "node7[mlx5_0 mlx5_1] node8[mlx5_0]",
		"n ibp11s0f0|n qib0|n HCA-6":                      "n[ibp11s0f0 qib0 mlx5_5]",
		"ubuntu mlx5_0|ubuntu HCA-1":                      "ubuntu[mlx5_0] ubuntu[mlx5_0]",
		"rack left|rack right|rack|rack ../x1|rack HCA-0": strings.Repeat("rack[mlx5_0] ", 4) + "rack[mlx5_0]",
		"localhost HCA-1|localhost.localdomain HCA-2|":    "[mlx5_0] [mlx5_1] [mlx5_0]",
		"MT4129 ConnectX7   Mellanox Technologies":        "[mlx5_0]",
		"MT25408 ConnectX|mt7 mlx5_3":                     "[mlx5_0] mt7[mlx5_3]",
		"Mellanox Technologies Aggregation Node|a":        "a[mlx5_0]",
	} {
		var g topo.Graph
		for i, description := range strings.Split(descriptions, "|") {
			g.AddNode(ib.CA, ib.GUID(2*i+2), description, 1)
		}
		var hosts []string
		for _, host := range g.Hosts() {
			var devices []string
			for _, a := range host.Adapters {
				devices = append(devices, a.Device)
			}
			hosts = append(hosts, fmt.Sprintf("%s%v", host.Name, devices))
		}
		if got := strings.Join(hosts, " "); got != want {
			t.Errorf("%q are %s, want %s", descriptions, got, want)
		}
	}
}

func TestSubnets(t *testing.T) {
	g, _ := read(t, `Ca 3 "a"
		[1] "left"[1]
		[2] "b"[1]
		Ca 2 "b"
		[2] "right"[1]
		Rt 2 "router"
		[1] "far"[2]
		[2] "right"[2]
		Switch 2 "left"
		[2] "far"[1]
		Switch 2 "far"
		Switch 2 "right"`)
	subnets := g.Subnets()
	var numbers []int
	for _, n := range g.Nodes[:3] {
		for i := range n.NumPorts() {
			numbers = append(numbers, subnets[&n.Ports[i+1]])
		}
	}
	if got := fmt.Sprint(numbers); got != "[1 2 0 2 3 1 3]" {
		t.Errorf("the ports of a, b and the router are in the subnets %s", got)
	}
	for p, number := range generate(t, "roce:2+2").Subnets() {
		if number != 1 {
			t.Errorf("behind an Ethernet router, %v is in subnet %d", p, number)
		}
	}
}

func TestRail(t *testing.T) {
	g := generate(t, " Rail:33X2 ")
	if got, want := g.Size(), (topo.Size{Adapters: 66, Switches: 4 + 32, Links: 66 + 4*32}); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	for i, host := range g.Hosts() {
		for rail, a := range host.Adapters {
			got := fmt.Sprint(host.Name, " ", a.Device, " ", a.Node.Port(1).Peer.Node.Description)
			if want := fmt.Sprintf("gpu%d mlx5_%d leaf-%[2]d-%d", i, rail, i/32); got != want || len(host.Adapters) != 2 {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
	if size := generate(t, "rail:1984x8").Size(); size.Switches != 248+64 {
		t.Errorf("the largest with 8 rails has %v", size)
	}
	for spec, want := range map[string]string{
		"rail:4": "as in rail:4x8", "rail:4x8x2": "as in rail:4x8", "rail:0x8": "1 to 1984 hosts", "rail:1985x8": "1 to 1984 hosts",
		"rail:4x33": "1 to 32 rails", "rail:9223372036854775807x2": "1 to 8128 hosts",
	} {
		if _, err := topo.Generate(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", spec, err, want)
		}
	}
}
