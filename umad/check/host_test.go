package check_test

import (
	"bytes"
	"io/fs"
	"path"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// checkHost reads the first host as doorbell check does, and judges what a file keeps of that.
func checkHost(t *testing.T, config sim.Config, prepare func(*testing.T, *sim.Fabric)) (findings []check.Finding) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, config)
		if prepare != nil {
			prepare(t, fabric)
			time.Sleep(10 * time.Millisecond)
		}
		h := fabric.Host(0)
		state := must(hoststate.Read(h, "", 0))
		state.ReadSetup(h)
		s := snapshot.OfHost(state, time.Now())
		if !state.NoSubnet() && !config.Kind.VirtualFunction { // which may send no SMP
			port := must(umad.Open(h, umad.Config{Timeout: 20 * time.Millisecond}))
			defer port.Close()
			s = must(snapshot.Read(t.Context(), port, snapshot.Config{}))
			s.Host = state
		}
		var file bytes.Buffer
		must(0, state.Resample(t.Context(), h, time.Second))
		must(0, s.Write(&file))
		s = must(snapshot.Decode(&file, "saved"))
		if s.Local != nil {
			findings = check.Fabric(s, nil)
		}
		findings = append(findings, check.Host(s, nil, findings)...)
	})
	return findings
}

func TestEveryKindOfHostIsHealthy(t *testing.T) {
	for _, spec := range []string{"star:2", "roce:2", "rail:2x4"} {
		for _, kind := range []sim.HostKind{{}, {Container: true}, {VirtualFunction: true}, {MultiPlane: true}, {PageSize: 65536}} {
			expect(t, checkHost(t, sim.Config{Topology: generate(spec), Kind: kind}, nil))
		}
	}
}

func TestFaultsOfASimulatedHost(t *testing.T) {
	inject := func(fault func(h *sim.Host) sim.Fault) func(*testing.T, *sim.Fabric) {
		return func(_ *testing.T, f *sim.Fabric) { must(f.Inject(fault(f.Host(0)))) }
	}
	cut := func(h *sim.Host) sim.Fault { return sim.Cut(h.Node().Port(1)) }
	for _, tc := range []struct {
		spec    string
		prepare func(*testing.T, *sim.Fabric)
		want    string
	}{
		{"star:2", inject(func(h *sim.Host) sim.Fault { return sim.SlowSlot(h, 4, 0) }), `warning: pcie: On "host0"..."mlx5_0" port 1, runs x4 at...supports x16`},
		{"roce:2", inject(func(h *sim.Host) sim.Fault { return sim.SlowSlot(h, 0, 1) }), "warning: pcie: ...runs x16 at 2.5 GT/s (32 Gb/s)"},
		{"star:2", inject(cut), "error: link-down"},
		{"roce:2", inject(cut), "error: host-port: ...is down"},
		{"rail:2x4", inject(func(h *sim.Host) sim.Fault { return cut(h.Adapters()[2]) }), `error: host-port: ..."mlx5_2" port 1 has lost its link`},
		{"rail:2x4", inject(func(h *sim.Host) sim.Fault { return sim.Kill(h.Adapters()[2].Node().Port(1).Peer.Node) }), `error: host-port: ..."mlx5_2" port 1 has lost its link`},
		{"roce:2", inject(func(h *sim.Host) sim.Fault { return sim.RemoveDevice(h).After(time.Second / 2) }), "error: host-port: ...has gone"},
		{"roce:2", inject(func(h *sim.Host) sim.Fault { return cut(h).After(time.Second / 2).For(time.Millisecond) }), "error: host-errors: ...The link went down"},
		{"roce:2", func(_ *testing.T, f *sim.Fabric) {
			nic := must(f.Host(0).Interface(1))
			for _, address := range nic.Addrs() {
				if !address.Addr().IsLinkLocalUnicast() {
					must(0, nic.RemoveAddr(address.Addr()))
				}
			}
		}, "warning: roce-gid"},
		{"roce:2", func(_ *testing.T, f *sim.Fabric) { must(0, must(f.Host(0).Interface(1)).SetMTU(1000)) }, "warning: roce-mtu: ...only 512"},
		{"roce:2", func(t *testing.T, f *sim.Fabric) {
			a, b := simtest.Pair(t, f)
			must(f.Inject(sim.Drop(sim.Packets{From: f.Host(0).Node().Port(1)}).Count(1)))
			time.AfterFunc(time.Second/10, func() { must(0, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 8))) })
		}, "warning: host-errors: ...local_ack_timeout_err rose by 1. Packets are lost"},
	} {
		expect(t, checkHost(t, sim.Config{Topology: generate(tc.spec)}, tc.prepare), tc.want)
	}
	expect(t, checkHost(t, sim.Config{Limits: sim.Limits{Memlock: 8 << 20}}, nil), "warning: memlock: ...8192 KiB")
	expect(t, checkHost(t, sim.Config{Limits: sim.Limits{Memlock: 64 << 20}}, nil))
}

func judge(state *hoststate.Host) []check.Finding {
	return check.Host(snapshot.OfHost(state, time.Time{}), nil, nil)
}

// switchedHost has two functions of one adapter, behind a PCIe switch, with Linux's links and texts.
type switchedHost struct {
	host.Base
	links []string // from the root port down: current width and speed, and then the maximum
}

func (switchedHost) Devices() ([]host.Device, error) {
	return []host.Device{{Name: "mlx5_0"}, {Name: "mlx5_1"}}, nil
}

func (h switchedHost) Sysfs() fs.FS {
	files := fstest.MapFS{"class/infiniband_verbs/abi_version": {}}
	for _, n := range []string{"0", "1"} {
		dir := "devices/pci0000:00"
		for i, address := range []string{"0000:00:01.1", "0000:01:00.0", "0000:02:10.0", "0000:03:00." + n} {
			dir = path.Join(dir, address)
			words := strings.Fields(h.links[i])
			for j, which := range []string{"current", "max"} {
				files[dir+"/"+which+"_link_width"] = &fstest.MapFile{Data: []byte(words[2*j] + "\n")}
				files[dir+"/"+which+"_link_speed"] = &fstest.MapFile{Data: []byte(words[2*j+1] + " GT/s PCIe\n")}
			}
		}
		dir += "/infiniband/mlx5_" + n
		files["class/infiniband/mlx5_"+n] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../" + dir)}
		files[dir+"/ports/1/state"] = &fstest.MapFile{Data: []byte("4: ACTIVE\n")}
		files[dir+"/ports/1/rate"] = &fstest.MapFile{Data: []byte("200 Gb/sec (4X HDR)\n")}
	}
	return files
}

func TestPCIeBehindASwitch(t *testing.T) {
	const gen4, gen3, none = "16 16.0 16 16.0", "16 8.0 16 8.0", "0 Unknown 255 Unknown"
	for _, tc := range []struct{ links, want []string }{
		{[]string{gen4, gen4, gen4, gen4}, nil},
		{[]string{"8 16.0 16 16.0", "8 16.0 16 16.0", gen4, gen4}, []string{`bridge 0000:01:00.0, which serves "mlx5_0" port 1, "mlx5_1" port 1, runs x8`}},
		{[]string{gen4, gen4, "16 8.0 16 16.0", "16 8.0 16 16.0"}, []string{"link of 0000:03:00.0...supports x16 at 16 GT/s (252 Gb/s). Reseat"}},
		{[]string{gen3, "16 8.0 16 16.0", gen4, gen4}, []string{"bridge...only x16 at 8 GT/s (126 Gb/s)...200 Gb/s. Move the card"}},
		{[]string{gen4, gen4, gen4, "16 16.0 16 32.0"}, nil},             // an older slot that is fast enough
		{[]string{gen3, gen3, gen3, gen3}, nil},                          // the adapter can do no more
		{[]string{none, none, "1 2.5 1 2.5", gen4}, nil},                 // a virtual machine's bridge
		{[]string{gen4, gen4, gen4, "0 Unknown 16 16.0"}, []string(nil)}, // a virtual function
	} {
		h := switchedHost{links: tc.links}
		state := must(hoststate.Read(h, "", 0))
		state.ReadSetup(h)
		for i := range state.Devices {
			state.Devices[i].Problem = ""
		}
		expect(t, judge(state), tc.want...)
	}
}

func TestRulesOfAHost(t *testing.T) {
	type counters = map[string]uint64
	for want, change := range map[string]func(a, b *hoststate.Port){
		"": func(a, b *hoststate.Port) { // old errors, traffic, and a port that was never used
			a.Earlier.Driver, a.Latest.Driver = counters{"packet_seq_err": 9, "sent_pkts": 0}, counters{"packet_seq_err": 9, "sent_pkts": 5}
			*b = hoststate.Port{Number: 2, Latest: hoststate.Sample{State: ib.PortDown}}
		},
		"error: host-errors: ...rx_icrc_encapsulated rose by 2, packet_seq_err rose by 3. Packets arrive damaged": func(a, _ *hoststate.Port) {
			a.Earlier.Driver, a.Latest.Driver = counters{"packet_seq_err": 1<<32 - 1, "rx_icrc_encapsulated": 1}, counters{"packet_seq_err": 3, "rx_icrc_encapsulated": 3}
		},
		"warning: saturated-counter: ...LinkDownedCounter of": func(a, _ *hoststate.Port) {
			a.Earlier.Standard, a.Latest.Standard = counters{"link_downed": 255}, counters{"link_downed": 255}
		},
		`warning: roce-mtu: ...1024 on "d" port 2, but 4096`:   func(_, b *hoststate.Port) { b.MTU = 1024 },
		"error: host-port: ...port 2 is up, but stuck in Init": func(_, b *hoststate.Port) { b.Latest.State = ib.PortInit },
		"error: host-port: ...no port has a link": func(a, b *hoststate.Port) {
			*a = hoststate.Port{Number: 1, Latest: hoststate.Sample{State: ib.PortDown}}
			*b = *a
		},
	} {
		ports := make([]hoststate.Port, 2)
		for i := range ports {
			ports[i] = hoststate.Port{
				Number: ib.Port(i + 1), Layer: "Ethernet", MTU: 4096, MaxMTU: 4096,
				GIDs:    []hoststate.GID{{GID: must(ib.ParseGID("::ffff:10.0.0.1")), Type: ib.GIDRoCEv2}},
				Earlier: hoststate.Sample{At: time.Unix(1, 0), State: ib.PortActive}, Latest: hoststate.Sample{At: time.Unix(2, 0), State: ib.PortActive},
			}
		}
		change(&ports[0], &ports[1])
		expect(t, judge(&hoststate.Host{Devices: []hoststate.Device{{Name: "d", Ports: ports}}}), strings.FieldsFunc(want, func(r rune) bool { return r == '\n' })...)
	}
}
