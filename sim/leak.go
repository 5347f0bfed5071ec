package sim

import (
	"fmt"
	"maps"
	"runtime"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
)

// Leak is something that was opened or created on a host and is not closed.
type Leak struct {
	Host   string
	Object string // such as "RC QP 0x000100" or "/dev/infiniband/uverbs0"
	// CreatedAt is the file and line of the call that made it, if that is known.
	CreatedAt string
}

func (l Leak) String() string {
	if l.CreatedAt == "" {
		return fmt.Sprintf("%s: %s was never closed", l.Host, l.Object)
	}
	return fmt.Sprintf("%s: %s, made at %s, was never closed", l.Host, l.Object, l.CreatedAt)
}

// Leaks lists the files that are open on the fabric's hosts, each followed by
// the objects that were made through it and still exist.
func (f *Fabric) Leaks() []Leak {
	f.clock.Lock()
	defer f.clock.Unlock()
	var leaks []Leak
	for _, h := range f.computers {
		for _, fd := range slices.Sorted(maps.Keys(h.process.files)) {
			open := h.process.files[fd]
			name := open.path
			if open.closed {
				name = "a mapping of " + name
			}
			leaks = append(leaks, Leak{h.name, name, misuse.ProgramLine(open.origin)})
			for _, o := range kernel.Objects(open.opened) {
				leaks = append(leaks, Leak{h.name, o.Name, misuse.ProgramLine(o.Origin)})
			}
		}
	}
	return leaks
}

// callers returns enough of the stack to reach past the kernel and the driver.
func callers() kernel.Origin {
	const skip, depth = 3, 48
	var stack [depth]uintptr
	return slices.Clone(stack[:runtime.Callers(skip, stack[:])])
}
