package limits

import (
	"fmt"
	"runtime"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const (
	// spareMappings are left to the Go runtime, which dies when an mmap fails.
	spareMappings = 1024
	// mappingsPerCall is more than any call here makes.
	mappingsPerCall = 4
	// heapStep is how much a test uses between two looks at the heap.
	heapStep = 2 << 20
)

// byteSize is an amount of memory.
type byteSize int64

func (s byteSize) String() string { return bytesize.Format(int64(s)) }

// guard ends a test before it harms the host.
type guard struct {
	host         host.Host
	budget, used byteSize
	safeBytes    byteSize // how far used may grow before the next look at the heap
	safeCalls    uint64   // that can be made before the mappings are counted again
}

// admit returns why the next call, which needs that much more memory, must not be made.
func (g *guard) admit(more byteSize) *limit {
	if g.used+more > g.budget {
		return &limit{byBudget, fmt.Sprintf("the memory budget of %v; raise it with --budget", g.budget)}
	}
	if g.used+more > g.safeBytes {
		// A CQ that grows takes a whole new ring, which is twice the growth.
		if !budget.Fits(2 * int64(more)) {
			return &limit{byMemory, "this process's limit on memory; raise it with ulimit -v or -d"}
		}
		g.safeBytes = g.used + more + heapStep
	}
	if g.safeCalls == 0 && !g.countMappings() {
		runtime.GC() // a closed queue keeps its addresses until it is collected
		if !g.countMappings() {
			return &limit{byMappings, fmt.Sprintf("vm.max_map_count, which is %d, less %d kept spare; raise it with sysctl",
				g.host.Limits().MaxMappings, spareMappings)}
		}
	}
	g.safeCalls--
	return nil
}

// countMappings reports whether there is room for a call. Counting takes as long
// as the list is, so it is not done for each.
func (g *guard) countMappings() bool {
	limits := g.host.Limits()
	g.safeCalls = (limits.MaxMappings - min(limits.MaxMappings, limits.Mappings+spareMappings)) / mappingsPerCall
	return g.safeCalls > 0
}
