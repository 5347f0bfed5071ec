// Package counters is "doorbell counters".
package counters

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// In virtual time an endless watch would print as fast as it can.
const simulatedCount = 5

type options struct {
	all, errors, reset bool
	watch              time.Duration
	count              int

	named bool // there is a NODE
	node  manage.Node
	port  *ib.Port

	foundErrors bool // --errors has listed a port
}

// Command returns the command.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "counters [NODE [PORT]]",
		Short: "Read, reset or watch the counters of ports",
		Long: `Read, reset or watch the counters of ports, as perfquery and ibqueryerrors do.

The default is the local port; of a switch, all its ports. Counters have 64 bits
where the port keeps such. A smaller one stops at its maximum, and is then marked.
PortXmitWait shows congestion, and counts as an error only at its maximum. With
--errors the exit code is 1 if a port is listed.

On RoCE and EFA it shows this host's ports, with their driver's own counters.

` + manage.NodeHelp + ` A directed route such as 0,1,7 works too.`,
		Example: `  doorbell counters 4 7 --reset
  doorbell counters --errors
  doorbell counters leaf1 --watch 2s`,
		Args: cobra.MaximumNArgs(2),
	}
	flags := cmd.Flags()
	flags.BoolVarP(&o.all, "all", "a", false, "every linked port of the fabric")
	flags.BoolVarP(&o.errors, "errors", "e", false, "list only ports with errors; without a NODE, of the whole fabric")
	flags.BoolVarP(&o.reset, "reset", "r", false, "clear the counters of the listed ports after reading them")
	flags.DurationVarP(&o.watch, "watch", "w", 0, "print rates and new errors each time that this `TIME` has passed")
	flags.IntVarP(&o.count, "count", "n", 0, "stop watching after `N` intervals (default at Ctrl-C; on the simulator, 5)")
	return manage.BindUnopened(cmd, o.check, o.run)
}

func (o *options) check(args []string) (err error) {
	switch {
	case o.all && len(args) > 0:
		return errors.New("--all takes no node")
	case o.watch < 0 || o.count < 0:
		return errors.New("--watch and --count must not be negative")
	case o.count > 0 && o.watch == 0:
		return errors.New("--count needs --watch")
	case o.reset && o.watch > 0:
		return errors.New("--watch already shows only what is new; leave out --reset")
	case len(args) == 0:
		o.all = o.all || o.errors
		return nil
	case len(args) == 2:
		number, err := strconv.ParseUint(args[1], 10, 8)
		if err != nil {
			return fmt.Errorf("port %q is not a number from 0 to 255", args[1])
		}
		o.port = new(ib.Port(number))
	}
	o.named = true
	o.node, err = manage.ParseNode(args[0])
	return err
}

func (o *options) run(ctx context.Context, s *manage.Session) error {
	if err := o.show(ctx, s); err != nil || !o.foundErrors {
		return err
	}
	return cli.Exit(1, nil)
}

func (o *options) show(ctx context.Context, s *manage.Session) error {
	host, err := hoststate.Read(s.Host, s.Config.Device, s.Config.Port)
	if err == nil && host.NoSubnet() {
		return o.showRoCE(ctx, s, host)
	}
	if s.Port, err = umad.Open(s.Host, s.Config); err != nil {
		return err
	}
	defer s.Port.Close()
	m := &meter{Session: s, sweeper: inspect.Meter{Port: s.Port}, failed: map[port]bool{}}
	choose := o.nodePorts
	if o.all {
		choose = o.fabricPorts
	}
	ports, err := choose(ctx, m)
	if err != nil {
		return err
	}
	readings, err := m.read(ctx, ports)
	switch {
	case err != nil:
		return err
	case len(readings) == 0:
		return m.failure()
	case o.watch > 0:
		err := o.keepWatching(ctx, s, func() ([]reading, error) { return m.update(ctx, readings) })
		return cmp.Or(err, m.failure())
	}
	listed, err := o.printTotals(s, readings, len(ports) == 1)
	if err == nil && o.reset { // only what has been shown may be lost
		err = m.reset(ctx, listed)
	}
	return errors.Join(err, m.failure())
}

// printTotals returns the readings that it has listed.
func (o *options) printTotals(s *manage.Session, readings []reading, detail bool) ([]reading, error) {
	listed := o.filter(readings)
	if s.JSON {
		return listed, s.WriteJSON(report{Ports: listed})
	}
	err := writeTotals(s.Stdout, listed, detail && !o.errors)
	if o.errors {
		s.Notef("%d of %d ports have errors", len(listed), len(readings))
	}
	return listed, err
}

func (o *options) filter(readings []reading) []reading {
	listed := slices.DeleteFunc(append([]reading{}, readings...), func(r reading) bool { return o.errors && r.errorText() == noErrors })
	o.foundErrors = o.foundErrors || o.errors && len(listed) > 0
	return listed
}

// keepWatching prints what update returns: how far the counters have moved since the last time.
func (o *options) keepWatching(ctx context.Context, s *manage.Session, update func() ([]reading, error)) error {
	if o.count == 0 && s.Simulated() {
		o.count = simulatedCount
	}
	ticker := time.NewTicker(o.watch)
	defer ticker.Stop()
	for i, start := 0, time.Now(); i < o.count || o.count == 0; i++ {
		select {
		case <-ctx.Done():
			return nil // Ctrl-C is how a watch ends
		case <-ticker.C:
		}
		changes, err := update()
		r := report{Seconds: time.Since(start).Seconds(), Ports: o.filter(changes)}
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
		case s.JSON:
			err = s.WriteJSONLine(r)
		default:
			err = writeRates(s.Stdout, r)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
