package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

func twoEnds(server, client cli.End) *cobra.Command {
	return command(cli.Tool{Uses: cli.TwoHosts, Run: func(ctx context.Context, env *cli.Env, _ []string) error {
		return env.BothEnds(ctx, server, client)
	}})
}

func sayWhere(_ context.Context, env *cli.Env) error {
	fmt.Fprint(env.Stdout, env.Host.Name(), " to ", env.Peer.Name())
	env.Notef("on %s", env.Host.Name())
	return nil
}

func TestWhereTheEndsRun(t *testing.T) {
	for args, want := range map[string]string{
		"":                      "host0 to host3",
		"--host 1":              "host1 to host3",
		"--host HOST3":          "host3 to host0",
		"--peer 0":              "host3 to host0",
		"--host 2 --peer host2": "host2 to host2",
	} {
		r := clitest.Run(t, twoEnds(sayWhere, sayWhere), strings.Fields("--topology star:4 "+args)...)
		if client, server, _ := strings.Cut(want, " to "); r.OK() != want || r.Stderr != "on "+client+"\nserver: on "+server+"\n" {
			t.Errorf("%q: stdout %q, stderr %q", args, r.Stdout, r.Stderr)
		}
	}
	clitest.Run(t, twoEnds(sayWhere, sayWhere), "--sim", "--host", "2").Fails(2, "--host", "0 (host0) to 1 (host1)")
	clitest.Run(t, twoEnds(sayWhere, sayWhere), "--topology", "absent.topo").Fails(1, "absent.topo")
	clitest.Run(t, twoEnds(sayWhere, sayWhere), "--topology", "fattree:3").Fails(2, "fat tree")
	clitest.Run(t, twoEnds(sayWhere, sayWhere), "--topology", "").Fails(2, "--topology")
}

func TestAFailedEndStopsTheOther(t *testing.T) {
	fail := func(text string) cli.End { return func(context.Context, *cli.Env) error { return errors.New(text) } }
	wait := func(ctx context.Context, _ *cli.Env) error { <-ctx.Done(); return ctx.Err() }
	at := func(delay time.Duration, err error) cli.End { // the client starts a microsecond late
		return func(context.Context, *cli.Env) error { time.Sleep(delay); return err }
	}
	for want, ends := range map[string][2]cli.End{
		"a":                                {wait, fail("a")},
		"server: b":                        {fail("b"), wait},
		"server: before the client starts": {fail("before the client starts"), fail("connection refused")},
		"server: at one instant":           {at(time.Second, errors.New("at one instant")), at(time.Second-time.Microsecond, cli.ErrPeerLeft)},
		"server: a tie":                    {at(time.Second, errors.New("a tie")), at(time.Second-time.Microsecond, errors.New("c"))},
		"the cause":                        {at(time.Second, cli.ErrPeerLeft), at(time.Second-time.Microsecond, errors.New("the cause"))},
		"the first":                        {at(time.Minute, errors.New("d")), at(time.Second, errors.New("the first"))},
	} {
		for range 10 {
			if r := clitest.Run(t, twoEnds(ends[0], ends[1]), "--sim"); r.Code != 1 || r.Stderr != "doorbell probe: "+want+"\n" {
				t.Fatalf("exit code %d and %q, want %q", r.Code, r.Stderr, want)
			}
		}
	}
}

// askThenFail sends one MAD to the switch.
func askThenFail() *cobra.Command {
	return command(cli.Tool{Run: func(ctx context.Context, env *cli.Env, _ []string) error {
		port, err := umad.Open(env.Host, umad.Config{})
		if err != nil {
			return err
		}
		defer port.Close()
		return errors.Join(port.Get(ctx, umad.Target{Route: mad.Route{1}}, &mad.SwitchInfo{}, 0), errors.New("no luck"))
	}})
}

func TestCaptureAndTraceOutliveAFailure(t *testing.T) {
	name := filepath.Join(t.TempDir(), "mads.pcap")
	clitest.Run(t, askThenFail(), "--sim", "--capture", name, "--trace", "mad").Fails(1, "no luck", "host0 umad0 MAD from LID 65535: SubnGetResp(SwitchInfo)")
	file, err := os.Open(name)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	frames := 0
	for frame, err := range packet.Read(file) {
		frames++
		if err != nil || !strings.Contains(frame.String(), "SwitchInfo") {
			t.Errorf("%v: %v", frame, err)
		}
	}
	if frames != 2 {
		t.Errorf("captured %d frames", frames)
	}
	clitest.Run(t, askThenFail(), "--sim", "--capture", filepath.Join(name, "below")).Fails(1, "--capture")
	clitest.Run(t, askThenFail(), "--sim", "--trace", "wqes").Fails(2, `--trace: "wqes" is none of`)
}
