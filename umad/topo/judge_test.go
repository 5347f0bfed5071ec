//go:build judge

package topo_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// ibsim loads what doorbell discovered, and the real ibnetdiscover must then
// find the same fabric in it.
func TestJudgeIbsimLoadsOurOutput(t *testing.T) {
	for i, source := range []string{"pair", "fattree:6", "testdata/reference.topo"} {
		t.Run(source, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			dir := t.TempDir()
			ours, err := exec.CommandContext(ctx, os.Getenv("DOORBELL"), "discover", "--topology", source).Output()
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, "ours.topo"), ours, 0o600)
			}
			if err != nil {
				t.Fatal(err)
			}
			command := func(name string, args ...string) *exec.Cmd {
				cmd := exec.CommandContext(ctx, name, args...)
				cmd.Dir, cmd.Env = dir, append(os.Environ(), fmt.Sprintf("IBSIM_SOCKNAME=doorbell-%d-%d", os.Getpid(), i))
				return cmd
			}
			ibsim := command("ibsim", "-s", "-n", "ours.topo")
			if err := ibsim.Start(); err != nil {
				t.Fatal(err)
			}
			defer func() {
				cancel()
				_ = ibsim.Wait() // it was killed
			}()

			want := load(t, source)
			for _, flags := range [][]string{nil, {"-f"}, {"-g"}} {
				// The client waits until ibsim listens.
				theirs, err := command("ibsim-run", append([]string{"ibnetdiscover"}, flags...)...).Output()
				if err != nil {
					t.Fatalf("ibnetdiscover %v: %v", flags, err)
				}
				if diff := cmp.Diff(shape(want), shape(parse(t, string(theirs)))); diff != "" {
					t.Errorf("ibnetdiscover %v finds another fabric:\n%s", flags, diff)
				}
			}
			theirs, err := command("ibsim-run", "ibnetdiscover", "-p").Output()
			if err != nil {
				t.Fatal(err)
			}
			var ports strings.Builder
			if err := parse(t, string(ours)).WritePorts(&ports); err != nil {
				t.Fatal(err)
			}
			for line := range strings.Lines(string(theirs)) {
				if strings.Contains(line, " - ") && !strings.Contains(ports.String(), line) {
					t.Errorf("our ports format lacks %q", line)
				}
			}
		})
	}
}
