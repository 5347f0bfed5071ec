package harness

import (
	"cmp"
	"fmt"
	"slices"
)

// Test is a function that runs on both ends.
type Test struct {
	Name, Summary string
	// Types and Operations are those that the test can use, the default first.
	Types      []EndpointType
	Operations []Operation
	Benchmark  bool
	// Run is nil for a test that has no meaning in verbs; Summary then says why.
	Run func(*T)
}

// NotRunError says why a test does not apply. It is no failure.
type NotRunError string

func (e NotRunError) Error() string { return string(e) }

// A functional test checks every byte, so each request of its window has a buffer of its own.
const (
	functionalWindowBytes = 2 << 20
	maxFunctionalSize     = 64 << 20
)

// Applies returns a NotRunError if the test cannot run with these options.
func (test Test) Applies(terms Terms) error {
	switch {
	case test.Run == nil:
		return NotRunError(test.Summary)
	case terms.Type != "" && !slices.Contains(test.Types, terms.Type):
		return NotRunError(fmt.Sprintf("it needs %s %s endpoint", map[bool]string{true: "an", false: "a"}[test.Types[0] == RDM], test.Types[0]))
	case terms.Operation != "" && test.Operations != nil && !slices.Contains(test.Operations, terms.Operation):
		return NotRunError(fmt.Sprintf("its operations are %v", test.Operations))
	}
	return nil
}

func (t *T) choose(test Test) {
	t.Check(test.Applies(t.Terms))
	t.Type = cmp.Or(t.Type, test.Types[0])
	if test.Operations != nil {
		t.Operation = cmp.Or(t.Operation, test.Operations[0])
	}
	t.Verify = t.Verify || !test.Benchmark
}

func (t *T) chooseSizes(test Test) {
	switch {
	case t.Sizes != nil:
	case test.Benchmark:
		t.Sizes = defaultSizes()
	default:
		t.Sizes = []int{min(1024, t.MaxSize)}
	}
	t.Sizes = slices.DeleteFunc(slices.Clone(t.Sizes), func(size int) bool { return size > t.MaxSize })
	if len(t.Sizes) == 0 {
		t.Skipf("every size is above the endpoint's maximum of %d bytes", t.MaxSize)
	}
	if !test.Benchmark {
		if t.Size() > maxFunctionalSize {
			t.Skipf("a functional test takes messages of up to %d MiB", maxFunctionalSize>>20)
		}
		t.Window = min(t.Window, max(1, functionalWindowBytes/max(1, t.Size())))
	}
}
