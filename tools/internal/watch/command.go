// Package watch is "doorbell trace": it watches other processes' RDMA system
// calls through eBPF.
package watch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type options struct {
	pid     uint32
	capture string
	buffer  int
}

// Command returns the command.
func Command() *cobra.Command {
	o := options{buffer: 16 << 20}
	cmd := &cobra.Command{
		Use:   "trace",
		Short: "Watch other processes' MADs and verbs calls",
		Long: `Watch other processes' MADs and verbs calls, until Ctrl-C.

Shows every MAD that passes through umad, and every uverbs and rdma_cm call with
its errno and duration. It needs root, and a kernel with BTF. WQEs and CQEs never
pass through the kernel: to see doorbell's own, add --trace to another command.`,
		Example: "  sudo doorbell trace --pid $(pidof opensm) --capture opensm.pcap",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().Uint32Var(&o.pid, "pid", 0, "watch only process `N`, as the host numbers it")
	cmd.Flags().StringVar(&o.capture, "capture", "", "write the MADs to a pcap `FILE`")
	cmd.Flags().Var(bufferFlag{bytesize.Flag(&o.buffer)}, "buffer", "queue up to this `SIZE` of events, a power of two; a number up to 1024 counts MiB")
	return cli.Bind(cmd, cli.Tool{Uses: cli.NoHost, JSON: true, Check: o.check, Run: o.run})
}

// bufferFlag takes a number that is too small for bytes as MiB.
type bufferFlag struct{ pflag.Value }

func (f bufferFlag) Set(text string) error {
	if n, err := strconv.Atoi(text); err == nil && n <= 1024 {
		text += "M"
	}
	return f.Value.Set(text)
}

func (o *options) check([]string) error {
	if n := o.buffer; n < os.Getpagesize() || n > 1<<30 || n&(n-1) != 0 {
		return fmt.Errorf("--buffer is %s, and must be a power of two from one page to 1 GiB", bytesize.Format(int64(n)))
	}
	return nil
}

// source is where events come from.
type source interface {
	// next waits for an event. Once ctx ends it returns those that are queued,
	// and then ctx's error.
	next(ctx context.Context) (event, error)
	// lost counts the events that could not be queued.
	lost() uint64
	Close() error
}

func (o *options) run(ctx context.Context, env *cli.Env, _ []string) (err error) {
	events, err := attach(o, env.Warnf)
	if err != nil {
		return err
	}
	defer events.Close()

	var capture *packet.Writer
	if o.capture != "" {
		file, err := os.Create(o.capture)
		if err != nil {
			return err
		}
		defer file.Close()
		capture = packet.NewWriter(file, ib.InfiniBand)
		if err := capture.Flush(); err != nil {
			return err
		}
	}
	env.Notef("Watching. Ctrl-C ends it.")

	var seen, lost uint64
	var warned time.Time
	for {
		e, err := events.next(ctx)
		if errors.Is(err, context.Canceled) {
			env.Notef("%d events, %d lost", seen, events.lost())
			return nil
		} else if err != nil {
			return err
		}
		seen++
		if err := show(env, e, capture); err != nil {
			return err
		}
		if time.Since(warned) > time.Second {
			if now := events.lost(); now > lost {
				env.Warnf("%d events lost; try a larger --buffer, or --pid", now-lost)
				lost = now
			}
			warned = time.Now()
		}
	}
}

func show(env *cli.Env, e event, capture *packet.Writer) error {
	if e.datagram != nil && capture != nil && e.datagram.Err == nil {
		for _, frame := range frames(*e.datagram) {
			frame.Time = e.Time
			capture.Write(frame)
		}
		if err := capture.Flush(); err != nil {
			return err
		}
	}
	if env.JSON {
		return env.WriteJSONLine(e)
	}
	_, err := fmt.Fprintln(env.Stdout, cli.Safe(e.String()))
	return err
}
