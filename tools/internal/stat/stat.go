// Package stat is doorbell stat: vstat's report of every adapter and port.
package stat

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/uverbs"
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
	devices, err := uverbs.Devices(env.Host)
	if err != nil {
		return err
	}
	if devices, err = o.choose(devices); err != nil {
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

func (o *options) choose(devices []uverbs.DeviceInfo) ([]uverbs.DeviceInfo, error) {
	if o.device == "" {
		return devices, nil
	}
	var names []string
	for _, device := range devices {
		names = append(names, device.Name)
	}
	if i := slices.Index(names, o.device); i >= 0 {
		return devices[i : i+1], nil
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%w named %q; the host has none", uverbs.ErrNoDevice, o.device)
	}
	return nil, fmt.Errorf("%w named %q; there are %s", uverbs.ErrNoDevice, o.device, strings.Join(names, ", "))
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
