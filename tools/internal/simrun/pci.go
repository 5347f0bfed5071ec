package simrun

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/pci"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

func pciCommand() *cobra.Command {
	var sockets []string
	var quiet bool
	cmd := &cobra.Command{
		Use:   "pci [flags] --socket PATH...",
		Short: "Offer simulated adapters to virtual machines, as PCI devices",
		Long: `Offer simulated adapters to virtual machines, as PCI devices. Linux only.

Each socket is one InfiniBand adapter of the fabric, for QEMU's device
vfio-user-pci, and serves one machine at a time. The guest's own mlx5 driver
runs the adapter. The sockets take the fabric's adapters in order, or those that
--host names.

The command runs until it is interrupted. It names each firmware command that it
refuses, and --trace cmd shows them all.`,
		Example: `  doorbell sim pci --socket a.socket --socket b.socket
  doorbell sim pci --topology fattree:4 --host 0,15 --socket a.socket --socket b.socket`,
	}
	cmd.Flags().StringArrayVar(&sockets, "socket", nil, "listen at this `PATH`; give one for each adapter")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "do not say which adapter each socket has")
	return cli.Bind(cmd, cli.Tool{
		Uses:      cli.Simulator,
		ManyHosts: true,
		Check: func(args []string) error {
			if len(sockets) > 0 {
				sockets = append(sockets, args...)
			}
			if len(sockets) == 0 || slices.Contains(sockets, "") {
				return errors.New("name a socket for each adapter, as in: doorbell sim pci --socket a.socket")
			}
			return nil
		},
		Run: func(ctx context.Context, env *cli.Env, _ []string) error { return servePCI(ctx, env, sockets, quiet) },
	})
}

func servePCI(ctx context.Context, env *cli.Env, sockets []string, quiet bool) error {
	adapters, err := adaptersFor(env, len(sockets))
	if err != nil {
		return err
	}
	var listeners []*net.UnixListener
	for _, path := range sockets {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if errors.Is(err, syscall.EADDRINUSE) {
			return fmt.Errorf("--socket: %s exists; remove it if no simulator is using it", path)
		}
		if err != nil {
			return fmt.Errorf("--socket: %w", err)
		}
		defer listener.Close()
		listeners = append(listeners, listener)
	}
	group, ctx := errgroup.WithContext(ctx)
	for i, listener := range listeners {
		adapter := adapters[i]
		if !quiet {
			env.Notef("%s is the adapter of %v", sockets[i], adapter)
		}
		config := pci.Config{Trace: env.Trace, Watch: env.Watch, Log: func(text string) { env.Notef("%v: %s", adapter, text) }}
		group.Go(func() error { return pci.Serve(ctx, listener, adapter, config) })
	}
	return group.Wait()
}

// adaptersFor returns at least one adapter for each socket.
func adaptersFor(env *cli.Env, sockets int) ([]*sim.Host, error) {
	if env.Hosts != nil {
		if len(env.Hosts) != sockets {
			return nil, cli.Usagef("--host and --socket must name as many each, and name %d and %d", len(env.Hosts), sockets)
		}
		return env.Hosts, nil
	}
	var adapters []*sim.Host
	for _, h := range env.Fabric.Hosts() {
		adapters = append(adapters, h.Adapters()...)
	}
	if len(adapters) < sockets {
		return nil, cli.Usagef("%d sockets need as many adapters, and the fabric has %d; try --topology star:%[1]d", sockets, len(adapters))
	}
	return adapters, nil
}
