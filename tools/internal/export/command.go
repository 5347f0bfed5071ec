// Package export is "doorbell export": a Prometheus exporter for RDMA ports.
package export

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
)

type options struct {
	listen     string
	once       bool
	fabric     bool
	through    umad.Config
	rediscover time.Duration
}

// Command returns the command.
func Command() *cobra.Command {
	// A scrape has ten seconds by default, so dead nodes must not cost seconds each.
	o := options{through: umad.Config{Timeout: 200 * time.Millisecond, Tries: 2}}
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Serve port state and counters to Prometheus",
		Long: `Serve port state and counters to Prometheus, until Ctrl-C.

Reports every RDMA device of the host, whatever its vendor, and needs no
privilege. With --fabric it also asks every linked port of the subnet by MADs, and
serves a node or link that has vanished as down.`,
		Example: `  doorbell export --listen :9791
  doorbell export --once --fabric --topology fattree:4`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.listen, "listen", "127.0.0.1:9791", "serve /metrics on this `ADDRESS`; :9791 is every interface")
	flags.BoolVar(&o.once, "once", false, "print the metrics and exit")
	flags.BoolVar(&o.fabric, "fabric", false, "add the counters of every port in the subnet")
	manage.AddPortFlags(flags, &o.through)
	for _, name := range manage.PortFlags {
		flags.Lookup(name).Usage = "with --fabric, " + flags.Lookup(name).Usage
	}
	flags.DurationVar(&o.rediscover, "rediscover", 5*time.Minute, "with --fabric, walk the subnet again after this `TIME`, even if no port has changed")
	return cli.Bind(cmd, cli.Tool{NodeNames: true, Check: func([]string) error { return o.check(flags) }, Run: o.run})
}

func (o *options) check(flags *pflag.FlagSet) error {
	for _, name := range append([]string{"rediscover"}, manage.PortFlags...) {
		if flags.Changed(name) && !o.fabric {
			return fmt.Errorf("--%s applies only with --fabric", name)
		}
	}
	_, port, err := net.SplitHostPort(o.listen)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return fmt.Errorf("--listen %q is not HOST:PORT or :PORT", o.listen)
	}
	switch {
	case o.once && flags.Changed("listen"):
		return errors.New("--once prints the metrics, and does not listen")
	case o.rediscover < 0:
		return fmt.Errorf("--rediscover is %v, and cannot be below zero", o.rediscover)
	}
	return manage.CheckPortFlags(o.through)
}

func (o *options) run(ctx context.Context, env *cli.Env, _ []string) error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(func(out sink) { collectHost(env.Host, out) }))
	if o.fabric {
		f, err := openFabric(env, o.through, o.rediscover)
		if err != nil {
			return err
		}
		defer f.close()
		registry.MustRegister(collector(func(out sink) { f.collect(ctx, out) }))
	} else if devices, _ := env.Host.Devices(); len(devices) == 0 && !env.Simulated() {
		env.Warnf(cli.NoDeviceHint)
	}
	if o.once {
		return errors.Join(writeMetrics(env.Stdout, registry), ctx.Err())
	}
	return serve(ctx, o.listen, registry, env)
}
