package twohosts

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// runOn keeps the goroutine on those of the processors that it may use, and reports whether there are any.
func runOn(cpus []int) (undo func(), ok bool) {
	runtime.LockOSThread()
	var allowed, wanted unix.CPUSet
	err := unix.SchedGetaffinity(0, &allowed)
	for _, cpu := range cpus {
		if allowed.IsSet(cpu) {
			wanted.Set(cpu)
		}
	}
	if err != nil || unix.SchedSetaffinity(0, &wanted) != nil {
		return runtime.UnlockOSThread, false
	}
	return func() {
		_ = unix.SchedSetaffinity(0, &allowed) // it was allowed before
		runtime.UnlockOSThread()
	}, true
}
