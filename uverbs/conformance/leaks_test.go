package conformance_test

import (
	"os"
	"regexp"
	"runtime"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// holdings is what a process has that an RDMA object could leave behind.
type holdings struct {
	Goroutines, Descriptors int
	Mappings, Pinned        uint64
}

var sharedMapping = regexp.MustCompile(`(?m)^\S+ ...s `)

func holdingsOn(places [2]place) holdings {
	h := holdings{Goroutines: runtime.NumGoroutine()}
	for _, p := range places {
		limits := p.host.Limits()
		h.Pinned += limits.Pinned
		if p.host != host.Local() { // simtest looks for open files itself
			h.Mappings += limits.Mappings
			continue
		}
		// The runtime's own mappings come and go, and are all private.
		maps, _ := os.ReadFile("/proc/self/maps")
		descriptors, _ := os.ReadDir("/proc/self/fd")
		h.Mappings, h.Descriptors = uint64(len(sharedMapping.FindAll(maps, -1))), len(descriptors)
		break
	}
	return h
}

// watchForLeaks fails a case that ends holding more than it does now.
func (b *bench) watchForLeaks(places [2]place) {
	before := holdingsOn(places)
	b.Cleanup(func() {
		for deadline := time.Now().Add(10 * time.Second); !b.Failed(); time.Sleep(time.Millisecond) {
			after := holdingsOn(places)
			if after.Goroutines <= before.Goroutines || b.virtual { // a bubble finds its own
				after.Goroutines = before.Goroutines
			}
			if after == before {
				return
			}
			if time.Now().After(deadline) {
				b.Errorf("the process held %+v before the case, and %+v after it", before, after)
			}
		}
	})
}
