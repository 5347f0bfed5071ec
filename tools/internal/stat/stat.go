// Package stat is doorbell stat: vstat's report of every adapter and port.
package stat

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type options struct {
	verbose, reset bool
	device         string
}

// Command returns doorbell stat.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "stat",
		Short: "Describe every adapter and port, like vstat",
		Long: `Describe every adapter and port, like vstat.

A device of any vendor is listed. One that cannot be used has a line that says
why, and as much else as its driver tells. JSON always holds everything.`,
		Example: "  doorbell stat -v\n  doorbell stat --sim --json",
		Args:    cobra.NoArgs,
	}
	set := cmd.Flags()
	set.BoolVarP(&o.verbose, "verbose", "v", false, "add limits, resource counts and counters")
	set.BoolVarP(&o.verbose, "Verbose", "V", false, "") // vstat takes either case
	set.Lookup("Verbose").Hidden = true
	set.StringVarP(&o.device, "ib-dev", "d", "", "describe only this `DEVICE`")
	set.BoolVar(&o.reset, "reset-violations", false, "afterwards, zero the P_Key and Q_Key violation counters of InfiniBand ports")
	return cli.Bind(cmd, cli.Tool{JSON: true, Link: "vstat", Run: o.run})
}

func (o *options) run(ctx context.Context, env *cli.Env, _ []string) error {
	devices, err := o.choose(env.Host)
	if err != nil {
		return err
	}
	var adapters []adapter
	for _, device := range devices {
		if err := ctx.Err(); err != nil {
			return err
		}
		adapters = append(adapters, inspect(env.Host, device))
	}

	if env.JSON {
		err = env.WriteJSON(document(adapters))
	} else {
		_, err = io.WriteString(env.Stdout, text(adapters, o.verbose))
	}
	switch {
	case err == nil && o.reset:
		return resetViolations(ctx, env, adapters)
	case len(adapters) == 0 && !env.Simulated():
		env.Notef("%s", cli.NoDeviceHint)
	}
	return err
}

// choose returns the device that -d names, or all of them.
func (o *options) choose(h host.Host) ([]uverbs.DeviceInfo, error) {
	devices, err := uverbs.Devices(h)
	if err != nil || o.device == "" {
		return devices, err
	}
	if i := slices.IndexFunc(devices, func(d uverbs.DeviceInfo) bool { return d.Name == o.device }); i >= 0 {
		return devices[i : i+1], nil
	}
	dev, err := uverbs.Open(h, o.device) // it words the error for every command
	if err != nil {
		return nil, err
	}
	return []uverbs.DeviceInfo{dev.Info()}, dev.Close() // the device has only just appeared
}

// resetViolations goes through PortInfo, since no verb sets these counters.
func resetViolations(ctx context.Context, env *cli.Env, adapters []adapter) error {
	var results []error
	for _, a := range adapters {
		for _, p := range a.ports {
			if p.values["link_layer"] != ib.InfiniBand.String() {
				continue
			}
			port, err := umad.Open(env.Host, umad.Config{Device: a.name, Port: p.number})
			if err == nil {
				err = errors.Join(port.ResetViolations(ctx, umad.PKeyViolations|umad.QKeyViolations), port.Close())
			}
			results = append(results, err)
			if err == nil {
				env.Notef("%s port %d: violation counters reset", a.name, p.number)
			}
		}
	}
	if len(results) == 0 {
		return errors.New("only InfiniBand ports have violation counters to reset, and there is none")
	}
	return errors.Join(results...)
}
