package commands_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
	"github.com/doorbell-rdma/doorbell/tools/internal/commands"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func run(t *testing.T, line string) (stdout, stderr string, code int) {
	var out, errs strings.Builder
	code = cli.App{Stdout: &out, Stderr: &errs, Local: host.Base{}, Test: t}.Run(t.Context(), commands.Root(), strings.Fields(line))
	return out.String(), errs.String(), code
}

func TestEveryCommandExplainsItself(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		path := cmd.CommandPath()
		if out, errs, code := run(t, path+" --help"); code != 0 || errs != "" || cmd.Short == "" || strings.Contains(out, "=true|false") {
			t.Errorf("%s --help: exit code %d\n%s%s", path, code, out, errs)
		}
		if out, errs, code := run(t, path+" --no-such-flag"); code != 2 || out != "" || !strings.Contains(errs, "--no-such-flag") {
			t.Errorf("%s --no-such-flag: exit code %d\n%s%s", path, code, out, errs)
		}
		for _, sub := range cmd.Commands() {
			if !sub.Hidden {
				visit(sub)
			}
		}
	}
	visit(commands.Root())
}

func TestHelpListsCommandsByTask(t *testing.T) {
	out, _, _ := run(t, "doorbell --help")
	_, rest, _ := strings.Cut(out, "Additional Commands:\n")
	rest, _, _ = strings.Cut(rest, "\n\n")
	var withoutTask []string
	for line := range strings.Lines(rest) {
		withoutTask = append(withoutTask, strings.Fields(line)[0])
	}
	if !slices.Equal(withoutTask, []string{"completion", "help", "version"}) {
		t.Errorf("%v have no task:\n%s", withoutTask, out)
	}
}

func TestLinkNames(t *testing.T) {
	want := []string{
		"ib_atomic_bw", "ib_atomic_lat", "ib_limits", "ib_read_bw", "ib_read_lat", "ib_send_bw", "ib_send_lat", "ib_write_bw", "ib_write_lat",
		"ibv_rc_pingpong", "ibv_srq_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong", "vstat",
	}
	if got := slices.Sorted(maps.Keys(cli.Links(commands.Root()))); !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestVersion(t *testing.T) {
	for _, line := range []string{"doorbell version", "doorbell --version", "doorbell VERSION"} {
		if out, _, code := run(t, line); code != 0 || !strings.HasPrefix(out, "doorbell ") || !strings.Contains(out, " go1.") {
			t.Errorf("%s: exit code %d, %q", line, code, out)
		}
	}
}
