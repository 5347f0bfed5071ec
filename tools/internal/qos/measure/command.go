// Package measure is "doorbell qos measure".
package measure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const maxDuration = 24 * time.Hour

type options struct {
	levels   []ib.SL
	dscps    []int // in place of the levels
	duration time.Duration
	mtu      ib.MTU
	tcpPort  uint16
}

// Command returns the command.
func Command() *cobra.Command {
	var (
		o      options
		levels []string
		mtu    int
	)
	cmd := &cobra.Command{
		Use:   "measure [SERVER]",
		Short: "Saturate one path with a flow per SL, and show each one's share",
		Long: `Stream RDMA WRITEs to a server on several service levels at once. For each SL,
print its VL, its bandwidth, its share, the share that the tables on the path
predict, and the round trip of a small write under that load.
On RoCE, SL N stands for priority N, and is sent with the DSCP 8N.

On real hosts, start the server first: the same command with no arguments.
The VLs and the prediction need access to the umad device.
On the simulator both ends run at once, and the figures are modelled.`,
		Example: `  doorbell qos measure --sim --sm-config opensm.conf --sl 0,1,2
  doorbell qos measure --topology roce:2 --roce weights=1:1:1:4:1:1:strict:1 --dscp 0,26
  doorbell qos measure                     # on the server
  doorbell qos measure --sl 0,1,2 server   # on the client`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.StringSliceVarP(&levels, "sl", "l", nil, "a flow for each of these service `LEVELS`, such as 0,1,2 (default 0)")
	flags.IntSliceVar(&o.dscps, "dscp", nil, "on RoCE, a flow for each of these `DSCPS`, such as 0,26,46 (default 8 times each SL)")
	flags.VarP((*meet.Seconds)(&o.duration), "duration", "D", "measure for this `TIME`, in seconds or with a unit (default 2s; on the simulator, the time that 64 MiB take)")
	flags.VarP(bytesize.Flag(&mtu), "mtu", "m", "the path MTU, a `SIZE` from 256 to 4K (default the largest that both ports have)")
	flags.Uint16VarP(&o.tcpPort, "port", "p", 18516, "meet on this TCP `PORT`")
	return cli.Bind(cmd, cli.Tool{
		Uses: cli.TwoHosts, JSON: true, NodeNames: true,
		Check: func([]string) error {
			if flags.Changed("dscp") && flags.Changed("sl") {
				return errors.New("--sl and --dscp both give the flows; give one")
			}
			if !flags.Changed("sl") {
				levels = []string{"0"}
			}
			return o.check(strings.Join(levels, ","), mtu)
		},
		Run: func(ctx context.Context, env *cli.Env, args []string) error {
			return meet.Run(ctx, env, args, o.runEnd)
		},
	})
}

func (o *options) check(levels string, mtu int) (err error) {
	if o.dscps != nil {
		if err := checkDSCPs(o.dscps); err != nil {
			return fmt.Errorf("--dscp: %w", err)
		}
	} else if o.levels, err = parseLevels(levels); err != nil {
		return fmt.Errorf("--sl: %w", err)
	}
	switch {
	case o.duration > maxDuration:
		return fmt.Errorf("--duration cannot be above %v", maxDuration)
	case o.tcpPort == 0:
		return errors.New("--port is from 1 to 65535")
	}
	if mtu != 0 {
		o.mtu, err = ib.MTUOf(mtu)
	}
	return err
}

func parseLevels(list string) ([]ib.SL, error) {
	var numbers []int
	for _, word := range strings.Fields(strings.ReplaceAll(list, ",", " ")) {
		n, err := strconv.Atoi(word)
		if err != nil {
			return nil, fmt.Errorf("%q is not a list of numbers, such as 0,1,2", list)
		}
		numbers = append(numbers, n)
	}
	return serviceLevels(numbers)
}

func serviceLevels(numbers []int) (levels []ib.SL, _ error) {
	for _, n := range numbers {
		switch {
		case n < 0 || n > int(ib.MaxSL):
			return nil, fmt.Errorf("SL %d is not from 0 to %d", n, ib.MaxSL)
		case slices.Contains(levels, ib.SL(n)):
			return nil, fmt.Errorf("SL %d is given twice", n)
		}
		levels = append(levels, ib.SL(n))
	}
	if levels == nil {
		return nil, errors.New("no SL is given")
	}
	return levels, nil
}
