package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// traceFlags are --trace and the flags that shape its output.
type traceFlags struct {
	kindList, formatName, fileName string
	qpList                         []string
	failures                       bool

	kinds  trace.Kinds
	format trace.Format
	qpns   []ib.QPN
	file   *traceFile // nil for standard error
}

func (f *traceFlags) add(set *pflag.FlagSet) {
	set.StringVar(&f.kindList, "trace", "", "show the driver's work on stderr; `KINDS` is all, or some of ioctl,wqe,cqe,mad,cmd")
	set.StringVar(&f.formatName, "trace-format", "text", "write the trace in this `FORMAT`: text, hex or json")
	set.StringVar(&f.fileName, "trace-file", "", "write the trace to this `FILE`")
	set.StringSliceVar(&f.qpList, "trace-qp", nil, "trace only the WQEs and CQEs of these `QPNS`, such as 0x100,0x101")
	set.BoolVar(&f.failures, "trace-failures", false, "trace only what fails")
}

func (f *traceFlags) check(all *pflag.FlagSet) (err error) {
	if err := RefuseEmpty(all, "trace", "trace-file"); err != nil {
		return err
	}
	if f.kindList == "" {
		for _, name := range []string{"trace-format", "trace-file", "trace-qp", "trace-failures"} {
			if all.Changed(name) {
				return fmt.Errorf("--%s needs --trace, to say what to trace", name)
			}
		}
		return nil
	}
	if f.kinds, err = trace.ParseKinds(f.kindList); err != nil {
		return fmt.Errorf("--trace: %w", err)
	}
	if f.format, err = trace.ParseFormat(f.formatName); err != nil {
		return fmt.Errorf("--trace-format: %w", err)
	}
	if f.failures && f.kinds&trace.WQE != 0 {
		f.kinds |= trace.CQE // only its CQE tells that a WQE failed
	}
	if all.Changed("trace-qp") {
		return f.parseQPNs()
	}
	return nil
}

func (f *traceFlags) parseQPNs() error {
	if len(f.qpList) == 0 {
		return errors.New("--trace-qp is empty")
	}
	if f.kinds&(trace.WQE|trace.CQE) == 0 {
		return errors.New("--trace-qp chooses among WQEs and CQEs; add wqe or cqe to --trace")
	}
	for _, text := range f.qpList {
		digits, isHex := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), "0x")
		base := 10
		if isHex {
			base = 16
		}
		qpn, err := strconv.ParseUint(digits, base, 24)
		if err != nil || !isHex && digits[0] == '0' { // 000100 may be hex that lost its 0x
			return fmt.Errorf("--trace-qp: %q is no QP number, such as 256 or 0x000100", text)
		}
		f.qpns = append(f.qpns, ib.QPN(qpn))
	}
	return nil
}

// traceFile keeps the first error, since a watcher cannot return one. It has no
// buffer, so that the trace of a program that crashes is whole.
type traceFile struct {
	file *os.File
	err  error
}

func (t *traceFile) Write(p []byte) (int, error) {
	n, err := t.file.Write(p)
	t.err = cmp.Or(t.err, err)
	return n, err
}

// open creates the trace's file. The function that closes it adds any failure to the tool's own.
func (f *traceFlags) open() (closeFile func(error) error, err error) {
	if f.fileName == "" {
		return func(err error) error { return err }, nil
	}
	file, err := os.Create(f.fileName)
	if err != nil {
		return nil, fmt.Errorf("--trace-file: %w", err)
	}
	f.file = &traceFile{file: file}
	return func(err error) error { return alsoFailed(err, "--trace-file", cmp.Or(f.file.err, file.Close())) }, nil
}

// onStderr reports whether a trace is written to standard error.
func (f *traceFlags) onStderr() bool { return f.kinds != 0 && f.fileName == "" }

// watcher returns what writes the trace. Its times count from this call.
func (f *traceFlags) watcher(stderr io.Writer) func(trace.Event) {
	to := stderr
	if f.file != nil {
		to = f.file
	}
	watch := f.format.Print(to)
	if f.failures {
		watch = trace.OnlyFailures(watch)
	}
	if f.qpns != nil {
		watch = trace.OnlyQPs(watch, f.qpns...)
	}
	return watch
}

// wrapper returns what puts a host under --trace.
func (f *traceFlags) wrapper(env *Env) func(host.Host) host.Host {
	if f.kinds == 0 {
		return func(h host.Host) host.Host { return h }
	}
	watch := f.watcher(env.Stderr)
	return func(h host.Host) host.Host { return trace.Wrap(h, f.kinds, watch) }
}
