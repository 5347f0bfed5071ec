package harness

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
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

// NoRDM is why nothing runs on an rdm endpoint.
const NoRDM = "verbs has no rdm endpoint: libfabric builds it in software over RC"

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
	case terms.Type == RDM:
		return NotRunError(NoRDM)
	case terms.Type != "" && !slices.Contains(test.Types, terms.Type):
		return NotRunError(fmt.Sprintf("it needs a %s endpoint", test.Types[0]))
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

// open opens the device that the control connection runs on or, out of band, the one that was named.
func (t *T) open() {
	if stream, ok := t.session.conn.(*cm.Stream); ok {
		path := stream.Path()
		if t.Device != "" && t.Device != path.Device {
			t.Check(fmt.Errorf("the route to %v goes through %s and not %s; pick a device by its address with -s, or use -b: %w",
				path.Remote.Addr(), path.Device, t.Device, syscall.ENODEV))
		}
		if t.Partition != 0 && t.Partition != path.PKey.Partition() {
			t.Check(fmt.Errorf("the connection manager takes the partition from the IP address, and %v is in %v; use an address in %v, or -b: %w",
				path.Local.Addr(), path.PKey.Partition(), t.Partition, syscall.EINVAL))
		}
		t.Device, t.Port, t.pathKey = path.Device, path.Port, path.PKey
	}
	t.Dev = Must(uverbs.Open(t.Host, t.Device))(t)
	t.CloseLater(t.Dev)
	t.PD = Must(t.Dev.AllocPD())(t)

	port := Must(t.Dev.Port(t.Port))(t)
	t.session.Used = Must(t.traffic().On(port.LinkLayer, cmp.Or(t.pathKey, t.session.Used.PKey)))(t)
	t.Port, t.MaxSize = port.Port, int(min(port.MaxMessage, 1<<30))
	if t.Type == Dgram {
		t.MaxSize = port.ActiveMTU.Bytes()
	}
	t.MaxSize = int(min(uint(t.MaxSize), Swap(t, uint(t.MaxSize))))
}

func (t *T) chooseSizes(test Test) {
	switch {
	case t.Sizes != nil:
	case test.Benchmark:
		t.Sizes = DefaultSizes()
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
