// Package decode is "doorbell decode": it explains dumps of WQEs, CQEs, MADs
// and packets, and reads capture files.
package decode

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
)

type options struct {
	text.Options
	file string
}

// Command returns the command.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "decode [wqe|cqe|mad|packet] [FILE]",
		Short: "Explain a hex dump or an error line, or list a capture",
		Long: `Explain a hex dump or an error line, or list a capture.

Reads FILE, or standard input: a pcap or pcapng file, or text as you would paste
it. The text may hold dumps by libmlx5, the kernel, DPDK, libibmad, xxd or
hexdump -C, and lines such as "status=12 vendor err 129", among anything else.
With no kind given, each record says which was assumed, and why.`,
		Example: `  dmesg | doorbell decode
  doorbell decode wqe --qp-type ud dump.txt
  doorbell decode -v traffic.pcap`,
		Args: cobra.MaximumNArgs(2),
	}
	cmd.Flags().StringVar(&o.QPType, "qp-type", "", "read WQEs as those of this `TYPE` of QP: rc, uc, ud or eth")
	cmd.Flags().BoolVar(&o.Receive, "receive", false, "read WQEs as those of a receive queue")
	cmd.Flags().BoolVarP(&o.Verbose, "verbose", "v", false, "show every field of a capture's packets, and every entry of a dumped queue")
	return cli.Bind(cmd, cli.Tool{Uses: cli.NoHost, JSON: true, Check: o.check, Run: o.run})
}

func (o *options) check(args []string) error {
	o.QPType = strings.ToLower(o.QPType)
	if _, ok := text.QPTypes[o.QPType]; !ok && o.QPType != "" {
		return fmt.Errorf("--qp-type %q is none of %s", o.QPType, strings.Join(slices.Sorted(maps.Keys(text.QPTypes)), ", "))
	}
	if len(args) > 0 && slices.Contains([]record.Kind{record.WQE, record.CQE, record.MAD, record.Packet}, record.Kind(strings.ToLower(args[0]))) {
		o.Kind, args = record.Kind(strings.ToLower(args[0])), args[1:]
	}
	switch len(args) {
	case 2:
		return fmt.Errorf("%q is none of wqe, cqe, mad and packet", args[0])
	case 1:
		o.file = args[0]
	}
	if o.Receive {
		o.Kind = cmp.Or(o.Kind, record.WQE)
	}
	return nil
}

func (o *options) run(ctx context.Context, env *cli.Env, _ []string) error {
	input, name := env.Stdin, "standard input"
	if o.file != "" && o.file != "-" {
		file, err := os.Open(o.file)
		if err != nil {
			return err
		}
		defer file.Close()
		input, name = file, o.file
	} else if env.Interactive() {
		env.Notef("Paste a dump, then press Ctrl-D.")
	}

	out := record.NewPrinter(env)
	faults := o.decode(bufio.NewReaderSize(flushingReader{interruptible(ctx, input), out}, 64<<10), out)
	var err error
	for _, fault := range faults {
		if fault != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, fault))
		}
	}
	return errors.Join(err, out.Close(err == nil))
}

func (o *options) decode(input *bufio.Reader, out *record.Printer) []error {
	if start, _ := input.Peek(2); string(start) == "\x1f\x8b" { // a rotated log, or a capture
		unzipped, err := gzip.NewReader(input)
		if err != nil {
			return []error{err}
		}
		input = bufio.NewReader(unzipped)
	}
	if start, _ := input.Peek(4); packet.IsCapture(start) {
		return []error{capture.List(input, o.Kind, o.Verbose, out)}
	}
	return text.Read(input, o.Options, out.Print)
}

// flushingReader shows what has been decoded before it waits for more, since
// the input may be a log or a capture that is still growing.
type flushingReader struct {
	io.Reader
	out *record.Printer
}

func (r flushingReader) Read(p []byte) (int, error) {
	r.out.Flush()
	return r.Reader.Read(p)
}

// interruptible lets Ctrl-C end a read from a terminal or a quiet pipe.
func interruptible(ctx context.Context, input io.Reader) io.Reader {
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, input)
		w.CloseWithError(err)
	}()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	return r
}
