package twohosts

import (
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestRunOnOnlyNarrows(t *testing.T) {
	if got := parseCPUs("0-2,8"); !slices.Equal(got, []int{0, 1, 2, 8}) || parseCPUs("") != nil || parseCPUs("0-99999999") != nil {
		t.Errorf("0-2,8 was read as %v", got)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	affinity := func() (set unix.CPUSet) {
		if err := unix.SchedGetaffinity(0, &set); err != nil {
			t.Fatal(err)
		}
		return set
	}
	before, first := affinity(), 0
	for !before.IsSet(first) {
		first++
	}
	undo, ok := runOn([]int{first})
	if now := affinity(); !ok || now.Count() != 1 || !now.IsSet(first) {
		t.Errorf("the thread may run on %d processors", now.Count())
	}
	undoInner, ok := runOn([]int{first + 1})
	if undoInner(); ok {
		t.Error("the thread left the one processor that it was allowed")
	}
	if undo(); affinity() != before {
		t.Error("the thread did not get its processors back")
	}
}
