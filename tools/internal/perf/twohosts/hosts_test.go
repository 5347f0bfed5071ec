package twohosts_test

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// onFabric runs a test in virtual time, on hosts that commands take for real ones.
func onFabric(t *testing.T, test func(*testing.T, *sim.Fabric)) {
	synctest.Test(t, func(t *testing.T) {
		fabric, err := sim.New(sim.Config{})
		if err != nil {
			t.Fatal(err)
		}
		defer fabric.Close()
		test(t, fabric)
	})
}

func play(t *testing.T, server, client clitest.Process, serverLine, clientLine string) (served, called clitest.Result) {
	var serving sync.WaitGroup
	serving.Go(func() { served = server.Run(t, command(), strings.Fields(serverLine)...) })
	synctest.Wait()
	called = client.Run(t, command(), strings.Fields(clientLine+" host0")...)
	serving.Wait()
	return served, called
}

func on(h host.Host) clitest.Process { return clitest.Process{Local: h} }

func TestEndsThatDisagreeNameTheFlag(t *testing.T) {
	for line, want := range map[string]string{
		"read bw": "on the test: ", "write bw -s 8": "on -s: ", "write bw -n 7": "on -n: ", "write bw -D 1": "on -D: ", "write bw -q 2": "on -q: ",
		"write bw -b": "on -b: ", "write bw -a": "on -a: ", "write bw -c UC": "on -c: ", "write bw --verify": "on --verify: ",
	} {
		onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
			served, called := play(t, on(fabric.Host(0)), on(fabric.Host(1)), "write bw", line)
			served.Fails(1, want)
			called.Fails(1, want)
			if strings.Count(called.Stderr, "disagree") != 1 {
				t.Errorf("one difference was reported as\n%s", called.Stderr)
			}
		})
	}
}

func TestServerPrintsTheClientsResultInItsOwnUnit(t *testing.T) {
	onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
		served, called := play(t, on(fabric.Host(0)), on(fabric.Host(1)), "read bw -n 200 --report_gbits -m 2048", "read bw -n 200")
		served.Prints("Waiting for client", "Mtu             : 2048[B]", " 65536      200              98.")
		called.Prints("Mtu             : 2048[B]", " 65536      200              117")
	})
}

func TestASimulatedAdapterIsNotTakenForHardware(t *testing.T) {
	onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
		const line = "write bw -n 5 -s 64 --json"
		var r report
		_, called := play(t, on(fabric.Host(0)), on(fabric.Host(1)), line, line)
		if called.JSON(&r); !r.Modelled || r.Limit.Name != "software" {
			t.Errorf("%+v", r)
		}
	})
}

func TestAVanishedPeerIsNoticed(t *testing.T) {
	const vanishAt, limit = 300 * time.Microsecond, 25 * time.Second
	for _, test := range []string{"write bw", "send bw", "write lat", "send lat -c UD", "read lat -R", "write bw -R"} {
		for victim := range 2 {
			onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
				if _, err := fabric.Inject(sim.Kill(fabric.Host(victim).Node()).After(vanishAt)); err != nil {
					t.Fatal(err)
				}
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				line := test + " -n 1000000000"
				served, called := play(t, clitest.Process{Local: fabric.Host(0), Context: ctx}, clitest.Process{Local: fabric.Host(1), Context: ctx}, line, line)
				if survivor := []clitest.Result{called, served}[victim]; survivor.Code != 1 || !strings.Contains(survivor.Stdout, "#bytes") {
					t.Errorf("%s, without host%d: exit %d\n%s%s", test, victim, survivor.Code, survivor.Stdout, survivor.Stderr)
				}
			})
		}
	}
}

func TestEndlessRunEndsWellOnCtrlC(t *testing.T) {
	for _, test := range []string{"write bw", "write bw -b", "send bw -q 2", "send bw --verify -s 4k"} {
		onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			line := test + " --run_infinitely -D 200us --json"
			served, called := play(t, on(fabric.Host(0)), clitest.Process{Local: fabric.Host(1), Context: ctx}, line, line)
			var r report
			served.OK()
			if called.JSON(&r); len(r.Results) < 3 || r.Results[2].Gbits < 90 || r.Results[2].Gbits > 100 || r.Share < 0.9 || r.Share > 1 {
				t.Errorf("%s: %+v", test, r)
			}
		})
	}
}

func TestClientMayStartFirst(t *testing.T) {
	onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
		var serving sync.WaitGroup
		serving.Go(func() {
			time.Sleep(time.Second)
			on(fabric.Host(0)).Run(t, command(), "send", "lat", "-n5")
		})
		on(fabric.Host(1)).Run(t, command(), "send", "lat", "-n5", "host0").Prints("\n 2       5 ")
		serving.Wait()
		on(fabric.Host(1)).Run(t, command(), "send", "lat", "host0").Fails(1, "start the server there first")
	})
}

// tamperer spoils one byte of what is registered, at each WQE and CQE.
type tamperer struct {
	host.Host
	registered []byte
	at         int
}

type tamperingFile struct {
	host.File
	h *tamperer
}

func (h *tamperer) Open(path string) (host.File, error) {
	file, err := h.Host.Open(path)
	return tamperingFile{file, h}, err
}

func (f tamperingFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	for _, b := range lent {
		if len(b) >= 8192 && f.h.registered == nil && abi.Decode[abi.IoctlHdr](arg).ObjectID != abi.ObjectCQ {
			f.h.registered = b
		}
	}
	return f.File.Ioctl(request, arg, lent...)
}

func (f tamperingFile) Hooks() host.Hooks {
	hooks := f.File.Hooks()
	hooks.Trace = func(host.QueueEvent) { f.h.registered[f.h.at] = 0xff }
	return hooks
}

func TestVerifyFindsOneWrongByte(t *testing.T) {
	for verb, want := range map[string]string{"send -s 3000": "byte 2500 of message 1 ", "write -s 3000": "byte 2500 of message 1 ", "read -s 3000": "byte 2500 of message 1 ", "atomic": "an atomic returned"} {
		for _, kind := range []string{" bw ", " lat "} {
			onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
				name, flags, _ := strings.Cut(verb, " ")
				line, spoilt := name+kind+flags+" -n 5 --verify", &tamperer{Host: fabric.Host(1), at: 2500}
				if name == "atomic" {
					spoilt.at = 3
				}
				served, called := play(t, on(fabric.Host(0)), on(spoilt), line, line)
				served.Fails(1, want)
				called.Fails(1, want)
			})
		}
	}
}

func TestEndsUseTheAddressesByWhichTheyMet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		graph, err := topo.Generate("roce-rail:2x2")
		if err != nil {
			t.Fatal(err)
		}
		hosts := simtest.NewWith(t, sim.Config{Topology: graph}).Hosts()
		server, client := hosts[0], hosts[len(hosts)-1]
		var serving sync.WaitGroup
		serving.Go(func() { on(server).Run(t, command(), "send", "lat", "-zn5").Prints("Device         : mlx5_1") })
		synctest.Wait()
		on(client).Run(t, command(), "send", "lat", "-zn5", "--bind_source_ip", client.Adapters()[1].PortAddr(1).String(), server.Adapters()[1].PortAddr(1).String()).Prints("Device         : mlx5_1")
		serving.Wait()
	})
}

func TestAStrangerIsTurnedAway(t *testing.T) {
	for greeting, want := range map[string]string{"GET / HTTP/1.1\r\n\r\n": "neither doorbell perf nor", "6.28" + strings.Repeat("\x00", 12): "perftest 26.01", "": "silent for 10s"} {
		onFabric(t, func(t *testing.T, fabric *sim.Fabric) {
			go func() {
				time.Sleep(time.Millisecond)
				if conn, err := fabric.Host(1).Dial(t.Context(), "host0:18515"); err == nil {
					_, _ = io.WriteString(conn, greeting)
					_, _ = io.Copy(io.Discard, conn)
					conn.Close()
				}
			}()
			on(fabric.Host(0)).Run(t, command(), "send", "bw").Fails(1, want)
		})
	}
}
