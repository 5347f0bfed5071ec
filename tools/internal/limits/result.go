package limits

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// cause is what kind of thing set a limit.
type cause string

const (
	byBudget   cause = "budget"
	byMemory   cause = "memory"
	byMappings cause = "max_map_count"
	byMemlock  cause = "memlock"
	byDevice   cause = "device"  // its advertised maximum
	byRefusal  cause = "refused" // for no reason that could be established
)

type limit struct {
	Cause  cause  `json:"cause"`
	Detail string `json:"detail"`
}

func limitBehind(err error) *limit {
	if memlock, ok := errors.AsType[*uverbs.MemlockError](err); ok {
		return &limit{byMemlock, "locked memory: " + memlock.Error()}
	}
	if most, ok := errors.AsType[*uverbs.LimitError](err); ok {
		return &limit{byDevice, "the device's maximum: " + most.Error()}
	}
	return &limit{byRefusal, "a refusal below the advertised maximum, which other processes share: " + err.Error()}
}

// failure stands for all that one call failed in one way.
type failure struct {
	Call  string `json:"call"`
	Error string `json:"error"`
	Times int    `json:"times"`
	first error
}

type result struct {
	Name       string `json:"name"`
	Count      int    `json:"count"`
	Advertised int    `json:"advertised"`
	limit
	Failures  []failure `json:"failures"`
	RegTime   *float64  `json:"reg_usec,omitempty"`
	DeregTime *float64  `json:"dereg_usec,omitempty"`
	Resized   int       `json:"cqs,omitempty"`
}

// stoppedBy takes nil for a test that was interrupted.
func (r *result) stoppedBy(l *limit) {
	if l != nil {
		r.limit = *l
	}
}

func (r *result) fold(call string, err error) {
	status := err.Error()
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		status = errno.Error()
	}
	for i := range r.Failures {
		if f := &r.Failures[i]; f.Call == call && f.Error == status {
			f.Times++
			return
		}
	}
	r.Failures = append(r.Failures, failure{Call: call, Error: status, Times: 1, first: err})
}

func (r *result) text(t test, verbose bool) string {
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintln(&b, cli.Safe(fmt.Sprintf(format, args...))) }
	line("%s testing [", t.title)
	for _, f := range r.Failures {
		line("%s returned %s (%d times)", f.Call, f.Error, f.Times)
		if verbose {
			line("  first: %v", f.first)
		}
	}
	if r.RegTime != nil {
		line("reg time %f, dereg time %f (mean, in microseconds)", *r.RegTime, *r.DeregTime)
	}
	line("reached %d %s; the device advertises %d", r.Count, t.unit, r.Advertised)
	if r.Resized > 0 {
		line("CQs grown: %d", r.Resized)
	}
	line("limited by %s", r.Detail)
	line("%s testing ]", t.title)
	return b.String()
}

// heading echoes the choice of tests, as the original does.
func (o *options) heading(chosen []test, device string, limits host.Limits) string {
	var b strings.Builder
	for _, t := range chosen {
		fmt.Fprintf(&b, "\t%s\n", t.echo)
	}
	if o.verbose {
		memlock, mappings := byteSize(limits.Memlock).String(), fmt.Sprint(limits.MaxMappings)
		if limits.Memlock == host.Unlimited {
			memlock = "unlimited"
		}
		if limits.MaxMappings == host.Unlimited {
			mappings = "unlimited"
		}
		fmt.Fprintf(&b, "\tverbose\n%s: budget %v, RLIMIT_MEMLOCK %s, vm.max_map_count %s\n", cli.Safe(device), o.budget, memlock, mappings)
	}
	return b.String()
}
