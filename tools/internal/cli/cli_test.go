package cli_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func command(tool cli.Tool) *cobra.Command {
	return cli.Bind(&cobra.Command{Use: "probe", Args: cobra.MaximumNArgs(1)}, tool)
}

func failing(err error) *cobra.Command {
	return command(cli.Tool{Run: func(context.Context, *cli.Env, []string) error { return err }})
}

// group returns "probe leaf", which prints its arguments and --json.
func group() *cobra.Command {
	parent := &cobra.Command{Use: "probe"}
	parent.AddCommand(cli.Bind(&cobra.Command{Use: "leaf"}, cli.Tool{
		JSON: true, Link: "old_tool",
		Run: func(_ context.Context, env *cli.Env, args []string) error {
			_, err := fmt.Fprint(env.Stdout, args, env.JSON)
			return err
		},
	}))
	return parent
}

func TestUsageErrors(t *testing.T) {
	for args, want := range map[string]string{
		"--bogus":                     "unknown flag",
		"a b":                         "at most 1",
		"--json":                      "unknown flag",
		"--seed 3":                    "--seed applies only to the simulator",
		"--host 1":                    "--host applies only",
		"--capture x":                 "--capture applies only",
		"--fault drop=1":              "--fault applies only",
		"--sm-config x":               "--sm-config applies only",
		"--sim --no-sm --sm-config x": "turns off",
	} {
		clitest.Run(t, failing(nil), strings.Fields(args)...).Fails(2, want, "doorbell probe --help")
	}
	clitest.Run(t, command(cli.Tool{Check: func([]string) error { return errors.New("SL 16") }})).Fails(2, "SL 16")
	clitest.Run(t, group()).Fails(2, "name a command: leaf")
	clitest.Run(t, group(), "lead", "--sim", "-n", "3").Fails(2, "did you mean leaf?")
}

func TestSharedFlagMayComeBeforeTheCommand(t *testing.T) {
	clitest.Run(t, group(), "--json", "leaf", "x").Prints("[x] true")
}

func TestLinkName(t *testing.T) {
	clitest.Process{Name: "/usr/bin/old_tool"}.Run(t, group(), "x").Prints("[x] false")
}

type oneDevice struct{ host.Base }

func (oneDevice) Devices() ([]host.Device, error) { return []host.Device{{Name: "mlx5_0"}}, nil }

// Under "sim run" a simulated host is the tool's own machine.
func TestFiguresOfASimulatedAdapterAreModelled(t *testing.T) {
	probe := func() *cobra.Command {
		return command(cli.Tool{Run: func(_ context.Context, env *cli.Env, _ []string) error {
			_, err := fmt.Fprint(env.Stdout, env.Modelled())
			return err
		}})
	}
	clitest.Process{Local: oneDevice{}}.Run(t, probe()).Prints("false")
	clitest.Process{Local: simtest.New(t).Host(0)}.Run(t, probe()).Prints("true")
	clitest.Run(t, probe(), "--sim").Prints("true")
}

func TestFailures(t *testing.T) {
	clitest.Run(t, failing(errors.New("no luck"))).Fails(1, "doorbell probe: no luck\n", "add --sim")
	clitest.Run(t, failing(cli.Usagef("bad size"))).Fails(2, "bad size", "--help")

	equipped := clitest.Process{Local: oneDevice{}}
	if r := equipped.Run(t, failing(errors.New("a\x1b[2J"))); r.Stderr != `doorbell probe: a\x1b[2J`+"\n" {
		t.Errorf("stderr = %q, want the escaped error alone", r.Stderr)
	}
	if r := clitest.Run(t, failing(cli.Exit(61, nil))); r.Code != 61 || r.Stderr != "" {
		t.Errorf("a silent exit gave %d, %q", r.Code, r.Stderr)
	}
}

func TestInterrupt(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	wait := cli.Tool{Run: func(ctx context.Context, _ *cli.Env, _ []string) error {
		interrupt()
		<-ctx.Done()
		return ctx.Err()
	}}
	clitest.Process{Context: ctx}.Run(t, command(wait)).Fails(130, "interrupted")
}

func TestSafe(t *testing.T) {
	for text, want := range map[string]string{
		`node "é" \ 1`:     `node "é" \ 1`,
		"a\x1b]0;x\a\r\n":  `a\x1b]0;x\a\r\n`,
		"\x9b\u009b\u202e": `\x9b\u009b\u202e`,
	} {
		if got := cli.Safe(text); got != want {
			t.Errorf("Safe(%q) = %s, want %s", text, got, want)
		}
	}
}
