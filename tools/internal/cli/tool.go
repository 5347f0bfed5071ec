package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/virtualtime"
)

// Uses says where a tool runs, and so which shared flags it has.
type Uses uint8

// The places where a tool can run.
const (
	// OneHost is this machine, or one simulated host.
	OneHost Uses = iota
	// TwoHosts is OneHost for a tool with a client and a server, and has -d, -i,
	// --pkey and --tclass. On the simulator it runs in virtual time and calls [Env.BothEnds].
	TwoHosts
	// Simulator is always the simulator, by default the pair.
	Simulator
	// ThisMachine is never the simulator.
	ThisMachine
	// NoHost is for a tool that touches no device.
	NoHost
)

// Tool is what a command does, and what it needs from the frame.
type Tool struct {
	Uses Uses
	// JSON adds --json, which sets [Env.JSON].
	JSON bool
	// VirtualTime makes Go's clock the fabric's when the tool runs on the
	// simulator. A tool that reports times needs it. Run must then wait on no
	// real file or socket, and leave no goroutine behind.
	VirtualTime bool
	// ManyHosts makes --host a list, which sets [Env.Hosts].
	ManyHosts bool
	// AllPorts is for a [TwoHosts] tool that uses many ports at once, and so has no -d or -i of the frame's.
	AllPorts bool
	// NodeNames says that the tool shows or takes the names of real nodes, and sets
	// [Env.Names]. Without it, --node-name-map is only for the simulator.
	NodeNames bool
	// Link is a name, such as "vstat", by which the binary is this command.
	Link string

	// Check, unless nil, vets the flags and arguments before a fabric is
	// built. Its error is a usage error.
	Check func(args []string) error
	// Run does the work. Ctrl-C cancels ctx.
	Run func(ctx context.Context, env *Env, args []string) error
}

const linkAnnotation = "link"

// Bind gives cmd the shared flags, makes it run tool, and returns it.
func Bind(cmd *cobra.Command, tool Tool) *cobra.Command {
	flags := addSharedFlags(cmd, tool)
	cmd.Annotations = map[string]string{linkAnnotation: tool.Link}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := flags.check(cmd.Flags()); err != nil {
			return err
		}
		if tool.Check != nil {
			if err := tool.Check(args); err != nil {
				return err
			}
		}
		call := cmd.Context().Value(invocationKey{}).(*invocation)
		call.started = true
		stderr := &screen{w: call.Stderr}
		if !flags.trace.onStderr() {
			stderr.columns = columnsOf(call.Stderr)
		}
		defer stderr.draw("")
		env := &Env{Stdin: call.Stdin, Stdout: call.Stdout, Stderr: stderr, JSON: flags.json, Seed: flags.seed, Port: flags.port, Traffic: flags.traffic}
		if err := flags.loadNames(env); err != nil {
			return err
		}
		defer func() { call.diagnosis = env.diagnosis }()
		run := func(ctx context.Context) error {
			if call.Watch != nil && env.Fabric != nil {
				call.Watch(env.Fabric)
			}
			return tool.Run(ctx, env, args)
		}

		closeTrace, err := flags.trace.open()
		if err != nil {
			return err
		}
		defer func() { err = closeTrace(err) }()

		if !flags.simulated() {
			env.Host = flags.trace.wrapper(env)(call.Local)
			return suggestSimulator(run(cmd.Context()), tool, env)
		}
		built := call.exitOnInterrupt(cmd)
		defer built()
		simulate := func(ctx context.Context) error { return onFabric(ctx, flags, env, built, run) }
		if flags.virtual {
			return virtualtime.Run(cmd.Context(), call.Test, simulate)
		}
		return simulate(cmd.Context())
	}
	return cmd
}

// suggestSimulator adds a way forward to a failure on a machine with no device.
func suggestSimulator(err error, tool Tool, env *Env) error {
	var exit *exitError
	if err == nil || tool.Uses > TwoHosts || errors.As(err, &exit) && (exit.usage || exit.file || exit.err == nil) {
		return err
	}
	if devices, _ := env.Host.Devices(); len(devices) > 0 {
		return err
	}
	return fmt.Errorf("%w\n%s", err, NoDeviceHint)
}

// NoDeviceHint is what to tell someone whose machine has no RDMA device. The
// frame adds it to errors by itself.
const NoDeviceHint = "this machine has no RDMA device; add --sim to run on the simulator"
