package twohosts

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
)

// term is something that both ends must have been told alike.
type term struct{ name, value string }

func (e *end) terms() []term {
	onOff := func(on bool) string { return map[bool]string{true: "on", false: "off"}[on] }
	size, count, margin := strconv.Itoa(e.size), strconv.Itoa(e.iterations), ""
	if e.all {
		size = ""
	}
	if e.duration > 0 {
		count = ""
	}
	if e.timed() {
		margin = e.margin.String()
	}
	return []term{
		{"the test", e.testName()}, {"-c", e.connectionName()}, {"-R", onOff(e.rdmaCM)}, {"-A", e.atomic}, {"-a", onOff(e.all)}, {"-s", size},
		{"--run_infinitely", onOff(e.endless)}, {"-D", e.duration.String()}, {"-f", margin}, {"-n", count},
		{"-b", onOff(e.both)}, {"-q", strconv.Itoa(e.qps)}, {"--verify", onOff(e.verify)},
	}
}

// compareTerms names each flag in which doorbell at the other end differs. perftest tells nothing of its own.
func (e *end) compareTerms(ctx context.Context) error {
	if e.channel.Stock() {
		if e.verify {
			return errors.New("--verify needs doorbell at both ends, and the peer is perftest")
		}
		return nil
	}
	ours := map[string]string{}
	for _, t := range e.terms() {
		ours[t.name] = t.value
	}
	theirs, err := wire.Swap(ctx, e.channel, ours)
	if err != nil {
		return err
	}
	for i, t := range e.terms() {
		// An empty value does not apply, because of a flag that is compared too.
		if there := theirs[t.name]; t.value != there && t.value != "" && there != "" {
			err = errors.Join(err, fmt.Errorf("the ends disagree on %s: %s here, and %.40s at the peer", t.name, t.value, there))
			if i == 0 { // each test has its own defaults
				break
			}
		}
	}
	return err
}

func (o *options) testName() string {
	if o.latency {
		return o.name + " lat"
	}
	return o.name + " bw"
}
