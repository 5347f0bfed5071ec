// Package clitest runs a doorbell command inside a test.
package clitest

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Process is the surroundings of a command. The zero value is a machine with
// no device and nothing on standard input.
type Process struct {
	Name    string          // what the binary is called; by default doorbell
	Stdin   string          // all of standard input
	Local   host.Host       // the machine; a fake, or a simulated host
	Context context.Context // cancelling it is Ctrl-C
}

// Result is what a command left behind.
type Result struct {
	Stdout, Stderr string
	Code           int

	t *testing.T
}

// Run runs a new cmd in the zero Process. The arguments are those after the
// command's own name. Call it outside any synctest bubble. On a simulated
// fabric, misuse fails the test.
func Run(t *testing.T, cmd *cobra.Command, args ...string) Result {
	t.Helper()
	return Process{}.Run(t, cmd, args...)
}

// Run is like the function [Run], in p.
func (p Process) Run(t *testing.T, cmd *cobra.Command, args ...string) Result {
	t.Helper()
	argv := []string{p.Name}
	if p.Name == "" {
		argv = []string{"doorbell", cmd.Name()}
	}
	if p.Local == nil {
		p.Local = host.Base{}
	}
	if p.Context == nil {
		p.Context = t.Context()
	}
	var stdout, stderr strings.Builder
	app := cli.App{
		Stdin: strings.NewReader(p.Stdin), Stdout: &stdout, Stderr: &stderr, Local: p.Local, Test: t,
	}
	var fabric *sim.Fabric
	app.Watch = func(f *sim.Fabric) { fabric = f; f.SetChecks(sim.AllChecks) }
	code := app.Run(p.Context, cli.Root(cmd), append(argv, args...))
	if fabric != nil {
		for _, finding := range fabric.Diagnose().Findings {
			if finding.Outcome == sim.Misused {
				t.Error(finding)
			}
		}
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: code, t: t}
}

// OK stops the test unless the command succeeded, and returns its Stdout.
func (r Result) OK() string {
	r.t.Helper()
	r.Fails(0)
	return r.Stdout
}

// Fails stops the test unless the command ended with this code, and its Stderr
// holds each phrase.
func (r Result) Fails(code int, phrases ...string) {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("exit code %d, want %d\nstdout:\n%s\nstderr:\n%s", r.Code, code, r.Stdout, r.Stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(r.Stderr, phrase) {
			r.t.Fatalf("stderr lacks %q:\n%s", phrase, r.Stderr)
		}
	}
}

// Prints stops the test unless the command succeeded, and its Stdout holds each phrase.
func (r Result) Prints(phrases ...string) {
	r.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.OK(), phrase) {
			r.t.Fatalf("stdout lacks %q:\n%s", phrase, r.Stdout)
		}
	}
}

// JSON stops the test unless the command succeeded and printed one JSON
// document, which it stores in v.
func (r Result) JSON(v any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.OK()), v); err != nil {
		r.t.Fatalf("stdout is not the expected JSON: %v\n%s", err, r.Stdout)
	}
}
