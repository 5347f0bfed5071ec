//go:build judge && linux

package simrun_test

import (
	"fmt"
	"strings"
)

// counted is what a script printed, and the bytes by which it raised each host's port counters.
type counted struct {
	place
	output         string
	sent, received map[string]int
}

// runCounted is run between two readings of the port counters in the hosts' sysfs.
func (p place) runCounted(flags, script string) counted {
	p.Helper()
	const wordSize = 4
	c := counted{place: p, sent: map[string]int{}, received: map[string]int{}}
	c.output = p.run(flags, "counters >before\n"+script+"\ncounters >after")
	for file, sign := range map[string]int{"before": -1, "after": 1} {
		for line := range strings.Lines(p.read(file)) {
			var host string
			var sent, received int
			_, err := fmt.Sscan(line, &host, &sent, &received)
			p.check(err)
			c.sent[host] += sign * sent * wordSize
			c.received[host] += sign * received * wordSize
		}
	}
	return c
}

// carried checks that a whole payload left one host's port and reached another's.
func (c counted) carried(from, to string, payload int) {
	c.Helper()
	if c.sent[from] < payload || c.received[to] < payload {
		c.Errorf("%s sent %d bytes and %s received %d, and the payload is %d:\n%.3000s", from, c.sent[from], to, c.received[to], payload, c.output)
	}
}

// exchanged checks that a whole payload went each way between host0 and host1.
func (c counted) exchanged(payload int) {
	c.Helper()
	c.carried("host0", "host1", payload)
	c.carried("host1", "host0", payload)
}
