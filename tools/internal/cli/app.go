// Package cli is the frame that every doorbell command runs in: the shared
// flags, the choice between this machine and the simulator, virtual time,
// Ctrl-C and exit codes.
//
// A command is a [cobra.Command] with its own flags, joined to a [Tool] by
// [Bind] and listed in package commands. It reaches the outside world only
// through its [Env], so that package clitest can run it inside a test.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// App is the process as commands see it.
type App struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Local          host.Host  // the machine, when the simulator is not chosen
	Test           *testing.T // in a test, the one that virtual time belongs to
	// Watch, unless nil, sees a simulated fabric before the command runs on it.
	Watch func(*sim.Fabric)
	// Exit, unless nil, ends the process.
	Exit func(code int)
}

// Main runs the command that the process's arguments name, and exits.
func Main(root *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second Ctrl-C does not wait for the clean-up
	app := App{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Local: host.Local(), Exit: os.Exit}
	os.Exit(app.Run(ctx, root, os.Args))
}

// Root returns the doorbell command with these subcommands.
func Root(commands ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:   "doorbell",
		Short: "Test and inspect InfiniBand and RoCE, real or simulated",
		Long: `Test and inspect InfiniBand and RoCE, real or simulated.

Commands use this machine's devices. With --sim or --topology they run on a
simulated fabric instead, and need no adapter and no privilege.`,
		Example:           "  doorbell pingpong rc --sim",
		SilenceErrors:     true,
		SilenceUsage:      true,
		DisableAutoGenTag: true,
	}
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), "FlagUsages |", "FlagUsages | plainSwitches |"))
	root.AddCommand(commands...)
	prepareGroups(root)
	return root
}

func init() {
	cobra.EnableCaseInsensitive = true
	const noise = "[=true|false]" // which pflag writes after every switch
	cobra.AddTemplateFunc("plainSwitches", strings.NewReplacer(noise, strings.Repeat(" ", len(noise))).Replace)
}

// prepareGroups makes each command that only holds others refuse a wrong name.
func prepareGroups(cmd *cobra.Command) {
	if !cmd.Runnable() {
		cmd.Args = cobra.ArbitraryArgs
		cmd.RunE = refuseSubcommand
		cmd.SuggestionsMinimumDistance = 2
		cmd.SetFlagErrorFunc(blameNameFirst)
		for _, name := range sharedSwitches {
			// Cobra would take the word after an unknown flag for its value.
			if cmd.Flag(name) == nil {
				cmd.Flags().Bool(name, false, "")
				cmd.Flags().Lookup(name).Hidden = true
			}
		}
	}
	for _, sub := range cmd.Commands() {
		prepareGroups(sub)
	}
}

// blameNameFirst reports a wrong command name rather than the flags after it,
// which are unknown only because of it.
func blameNameFirst(cmd *cobra.Command, err error) error {
	if args := cmd.Flags().Args(); cmd.HasSubCommands() && len(args) > 0 {
		return refuseSubcommand(cmd, args)
	}
	return err
}

func refuseSubcommand(cmd *cobra.Command, args []string) error {
	var names []string
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			names = append(names, sub.Name())
		}
	}
	if len(args) == 0 && !cmd.HasParent() {
		return cmd.Help()
	} else if len(args) == 0 {
		return Usagef("name a command: %s", strings.Join(names, ", "))
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return Usagef("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return Usagef("unknown command %q; there are %s", args[0], strings.Join(names, ", "))
}

// Run runs a command line, whose first word is the program's name, and returns
// the exit code. Cancelling ctx is Ctrl-C.
func (a App) Run(ctx context.Context, root *cobra.Command, argv []string) int {
	program := strings.TrimSuffix(filepath.Base(argv[0]), ".exe")
	call := &invocation{App: a}
	root.SetArgs(append(append([]string{}, Links(root)[program]...), argv[1:]...))
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.Stderr)
	cmd, err := root.ExecuteContextC(context.WithValue(ctx, invocationKey{}, call))
	defer func() {
		for _, line := range call.diagnosis {
			fmt.Fprintln(a.Stderr, Safe(line))
		}
	}()
	if err == nil {
		return 0
	}
	code := exitFailure
	var exit *exitError
	switch {
	case errors.As(err, &exit):
		code = exit.code
		if exit.err == nil {
			return code
		}
	case !call.started: // cobra refused the flags or arguments
		err, code = Usagef("%w", err), exitUsage
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		err, code = errors.New("interrupted"), exitInterrupted
	}
	for line := range strings.Lines(err.Error()) {
		fmt.Fprintf(a.Stderr, "%s: %s\n", cmd.CommandPath(), Safe(strings.TrimSuffix(line, "\n")))
	}
	if errors.As(err, &exit) && exit.usage {
		fmt.Fprintf(a.Stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return code
}

// invocation is one call of [App.Run]. It travels in the command's context.
type invocation struct {
	App
	started   bool     // the command line was accepted
	diagnosis []string // follows the error
}

// exitOnInterrupt makes Ctrl-C end the process at once, until stop is called.
// Building a large fabric takes long, cannot be cancelled and leaves nothing to clean up.
func (a App) exitOnInterrupt(cmd *cobra.Command) (stop func() bool) {
	return context.AfterFunc(cmd.Context(), func() {
		if a.Exit != nil {
			fmt.Fprintf(a.Stderr, "\n%s: interrupted\n", cmd.CommandPath())
			a.Exit(exitInterrupted)
		}
	})
}

type invocationKey struct{}

// Links maps each name by which the binary is another tool to that command's words.
func Links(cmd *cobra.Command) map[string][]string {
	links := map[string][]string{}
	for _, sub := range cmd.Commands() {
		if name := sub.Annotations[linkAnnotation]; name != "" {
			links[name] = []string{sub.Name()}
		}
		for name, words := range Links(sub) {
			links[name] = slices.Insert(words, 0, sub.Name())
		}
	}
	return links
}
