package simtest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// inner stands in for the test that uses a fabric, and keeps what it is told.
type inner struct {
	testing.TB
	cleanups []func()
	errors   []string
	log      string
}

func (*inner) Helper()                             {}
func (t *inner) Cleanup(f func())                  { t.cleanups = append(t.cleanups, f) }
func (t *inner) Error(args ...any)                 { t.errors = append(t.errors, fmt.Sprint(args...)) }
func (t *inner) Errorf(format string, args ...any) { t.Error(fmt.Sprintf(format, args...)) }
func (t *inner) Failed() bool                      { return len(t.errors) > 0 }
func (*inner) Skipped() bool                       { return false }
func (t *inner) Log(args ...any)                   { t.log += fmt.Sprintln(args...) }
func (t *inner) Logf(format string, args ...any)   { t.Log(fmt.Sprintf(format, args...)) }

func (t *inner) end() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

func runInner(test func(testing.TB)) []string {
	t := &inner{}
	test(t)
	t.end()
	return t.errors
}

func openWithPDs(t testing.TB, n int) *uverbs.Device {
	dev, err := uverbs.Open(simtest.New(t).Host(1), "")
	for ; err == nil && n > 0; n-- {
		_, err = dev.AllocPD()
	}
	if err != nil {
		panic(err)
	}
	return dev
}

func TestWhatIsNeverClosedFailsTheTest(t *testing.T) {
	errors := runInner(func(t testing.TB) { openWithPDs(t, 30) })
	for i, want := range map[int]string{0: "host1: /dev/infiniband/uverbs0, made at ", 1: "host1: PD 1, made at "} {
		if !strings.HasPrefix(errors[i], want) || !strings.Contains(errors[i], "leak_test.go:") {
			t.Errorf("error %d is %q", i, errors[i])
		}
	}
	if len(errors) != 21 || !strings.HasSuffix(errors[20], "more were never closed") {
		t.Errorf("%d errors, ending in %q", len(errors), errors[len(errors)-1])
	}
	if errors := runInner(func(t testing.TB) { openWithPDs(t, 30).Close() }); len(errors) > 0 {
		t.Errorf("a test that closed its device failed with %q", errors)
	}
}

func ExampleNew() {
	test := func(t testing.TB) { // in a real test, t is the *testing.T
		fabric := simtest.New(t)
		dev, err := uverbs.Open(fabric.Host(0), "")
		if err != nil {
			t.Fatal(err)
		}
		defer dev.Close()
		port, err := dev.Port(1)
		if err != nil {
			t.Fatal(err)
		}
		fmt.Println(dev.Name(), port.State, port.Gbps())
	}
	runInner(test)
	// Output: mlx5_0 Active 100
}
