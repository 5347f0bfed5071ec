package fabtest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// The widths and forms here are fabtests', for the scripts that read them.

func header(withPercentiles bool) string {
	text := fmt.Sprintf("%-8s%-8s%-8s%8s %10s%13s%13s", "bytes", "iters", "total", "time", "MB/sec", "usec/xfer", "Mxfers/sec")
	if withPercentiles {
		text += fmt.Sprintf("%9s%9s%9s%9s%9s", "p50", "p90", "p99", "p99.9", "max")
	}
	return text
}

func (r row) text(withPercentiles bool) string {
	text := fmt.Sprintf("%-8s%-8s%-8s%8.2fs%10.2f%11.2f%11.2f",
		sizeText(int64(r.Bytes)), countText(r.Iterations), sizeText(r.Total), r.Seconds, r.MBPerSec, r.Micros, r.MPerSec)
	if l := r.Latency; withPercentiles {
		text += fmt.Sprintf("%13.2f%9.2f%9.2f%9.2f%9.2f", l.P50, l.P90, l.P99, l.P999, l.Max)
	}
	return text
}

func (r row) machine() string {
	return fmt.Sprintf("- { xfer_size: %d, iterations: %d, total: %d, time: %f, MB/sec: %f, usec/xfer: %f, Mxfers/sec: %f }\n",
		r.Bytes, r.Iterations, r.Total, r.Seconds, r.MBPerSec, r.Micros, r.MPerSec)
}

// commandLine is the key of a test's YAML: the test and the numbers and words given for it, each followed by a blank.
func (o *options) commandLine(test string) string {
	var line strings.Builder
	fmt.Fprintf(&line, "doorbell fabtest %s ", test)
	o.flags.Visit(func(f *pflag.Flag) {
		switch {
		case f.Shorthand == "" || slices.Contains([]string{"ib-dev", "fabric", "av-name"}, f.Name): // free text could break the YAML
		case f.Value.Type() == "bool":
			fmt.Fprintf(&line, "-%s ", f.Shorthand)
		case f.NoOptDefVal != "":
			fmt.Fprintf(&line, "-%s=%s ", f.Shorthand, f.Value)
		default:
			fmt.Fprintf(&line, "-%s %s ", f.Shorthand, f.Value)
		}
	})
	return line.String()
}

// sizeText uses binary units, with one truncated decimal below ten.
func sizeText(n int64) string {
	for i, suffix := range []string{"g", "m", "k"} {
		unit := int64(1) << (30 - 10*i)
		if n < unit {
			continue
		}
		if tenths := n % unit * 10 / unit; n/unit < 10 && tenths > 0 {
			return fmt.Sprintf("%d.%d%s", n/unit, tenths, suffix)
		}
		return fmt.Sprintf("%d%s", n/unit, suffix)
	}
	return fmt.Sprint(n)
}

func countText(n int) string {
	switch {
	case n >= 1e9:
		return fmt.Sprintf("%db", n/1e9)
	case n >= 1e6:
		return fmt.Sprintf("%dm", n/1e6)
	case n >= 1e3:
		return fmt.Sprintf("%dk", n/1e3)
	}
	return fmt.Sprint(n)
}
