// Package budget bounds the memory that a tool's flags can make it allocate.
//
// A Go program that runs out of memory dies with a stack dump. So a tool takes
// every buffer whose size depends on flags from a [Budget], which refuses first.
package budget

import (
	"fmt"
	"runtime"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
)

// The default limits for one end. On the simulator one process holds both ends.
const (
	onDevice    = 8 << 30
	onSimulator = 256 << 20
)

const (
	// large is the size from which an allocation is worth a garbage collection and a probe.
	large = 16 << 20
	// headroom covers the 64 MiB steps in which Go's heap grows, and the rest of the run.
	headroom = 96 << 20
)

// Budget is the memory that one end may use. A copy counts separately.
type Budget struct{ limit, used int64 }

// AddFlag adds --budget, which sets the limit.
func (b *Budget) AddFlag(set *pflag.FlagSet) {
	set.Var(bytesize.Flag(&b.limit), "budget", fmt.Sprintf("use at most this `SIZE` of buffers at each end (default %s; on the simulator %s)",
		bytesize.Format(onDevice), bytesize.Format(onSimulator)))
}

// Simulate selects the simulator's limit, unless the flag gave one.
func (b *Budget) Simulate() {
	if b.limit == 0 {
		b.limit = onSimulator
	}
}

// Alloc returns n zero bytes, or an error that names the limit in the way. The
// advice says which flags made n so large.
func (b *Budget) Alloc(n int64, advice string) ([]byte, error) {
	limit := b.limit
	if limit == 0 {
		limit = onDevice
	}
	need := b.used + n
	if need > limit || int64(int(n)) != n {
		return nil, refusal(fmt.Sprintf("the buffers need at least %s, and the limit is %s; %s, or raise --budget",
			roundUp(need), bytesize.Format(limit), advice))
	}
	if n >= large && !Fits(n) {
		return nil, refusal(fmt.Sprintf("the buffers need at least %s, which is past this process's limit on memory (ulimit -v or -d) or the machine's; %s",
			roundUp(need), advice))
	}
	b.used = need
	return make([]byte, n), nil
}

// Fits reports whether the process can allocate n bytes in one piece, and a few MiB besides.
func Fits(n int64) bool {
	if n >= large {
		runtime.GC() // so that the buffers of an earlier test are reused
		return canMap(int(n) + headroom)
	}
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	return heap.HeapIdle >= 2*large || canMap(headroom)
}

// roundUp writes a large size in whole MiB.
func roundUp(n int64) string {
	const mib = 1 << 20
	if n > mib {
		n = (n + mib - 1) / mib * mib
	}
	return bytesize.Format(n)
}

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) Unwrap() error   { return syscall.ENOMEM }
