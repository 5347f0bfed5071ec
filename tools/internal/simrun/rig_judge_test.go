//go:build judge && linux

package simrun_test

import (
	"context"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

//go:embed testdata/prelude.sh
var prelude string

// patience allows for a machine that is busy with other work.
const patience = 4 * time.Minute

// place is a folder in which commands run, with doorbell on their PATH.
type place struct {
	*testing.T
	dir string
}

func newPlace(t *testing.T) place {
	p := place{t, t.TempDir()}
	if _, err := os.Stat(os.Getenv("DOORBELL")); err != nil {
		t.Fatalf("$DOORBELL must name the binary: %v", err)
	}
	p.check(os.Symlink(os.Getenv("DOORBELL"), filepath.Join(p.dir, "doorbell")))
	p.check(os.CopyFS(p.dir, os.DirFS("testdata")))
	return p
}

func (p place) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p place) read(name string) string {
	p.Helper()
	text, err := os.ReadFile(filepath.Join(p.dir, name))
	p.check(err)
	return string(text)
}

// command returns a command in a network namespace with nothing but loopback,
// since the stock servers listen on every address.
func (p place) command(argv ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(p.Context(), patience)
	p.Cleanup(cancel)
	// Under nohup or in the background, the tests would otherwise pass ignored signals on.
	const start = `ip link set lo up && exec env --default-signal "$@"`
	cmd := exec.CommandContext(ctx, "unshare", slices.Concat([]string{"-rn", "sh", "-c", start, "sh"}, argv)...)
	cmd.Dir, cmd.WaitDelay = p.dir, time.Second
	cmd.Env = append(os.Environ(), "PATH="+p.dir+":"+os.Getenv("PATH")+":/usr/sbin:/sbin", "OSM_CACHE_DIR=.", "OSM_TMP_DIR=.", "LC_ALL=C")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// script returns the command that runs a script under sim run with these flags.
func (p place) script(flags, script string) *exec.Cmd {
	return p.command(slices.Concat([]string{"doorbell", "sim", "run"}, strings.Fields(flags), []string{"--", "sh", "-c", prelude + script})...)
}

// run stops the test unless the script succeeds, and returns all that it printed.
func (p place) run(flags, script string) string {
	p.Helper()
	return p.exits(0, p.script(flags, script))
}

func (p place) exits(code int, cmd *exec.Cmd) string {
	p.Helper()
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		p.Fatalf("%v, want exit status %d\n%s", err, code, output)
	}
	return string(output)
}

// has checks that each pattern matches text exactly count times.
func (p place) has(text string, count int, patterns ...string) {
	p.Helper()
	for _, pattern := range patterns {
		if found := len(matches(text, pattern)); found != count {
			p.Fatalf("%q matches %d times, want %d:\n%.3000s", pattern, found, count, text)
		}
	}
}

// matches returns, for each match, its groups with spaces between.
func matches(text, pattern string) []string {
	var all []string
	for _, groups := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, strings.Join(groups[1:], " "))
	}
	return all
}

func (p place) number(text string) int {
	p.Helper()
	n, err := strconv.Atoi(text)
	p.check(err)
	return n
}
