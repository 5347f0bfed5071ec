package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// T is one end of a running test. A method that fails does not return.
type T struct {
	Options
	Context context.Context // ends when the peer fails or the timeout expires
	Client  bool
	Host    host.Host
	Out     io.Writer
	Dev     *uverbs.Device
	PD      *uverbs.PD
	// MaxSize is the longest message that both ends' endpoints take.
	MaxSize int

	session  *Session
	cancel   context.CancelCauseFunc
	report   func(Result)
	values   chan []byte // from the peer's Swap
	progress atomic.Bool
	closers  []io.Closer

	waitset *uverbs.Channel
	senders []*Endpoint
	inboxes []*Inbox
}

// stop is the panic that ends a test.
type stop struct{ err error }

// Check ends the test if err is not nil.
func (t *T) Check(err error) {
	if err == nil {
		return
	}
	if cause := context.Cause(t.Context); cause != nil && errors.Is(err, t.Context.Err()) {
		err = cause
	}
	panic(stop{err})
}

// Must is Check for a call that also returns a value: Must(pd.AllocMW())(t).
func Must[V any](v V, err error) func(*T) V {
	return func(t *T) V {
		t.Check(err)
		return v
	}
}

// Failf ends the test because the peer's data or the device's behaviour was wrong.
func (t *T) Failf(format string, args ...any) { t.Check(wrongError(fmt.Sprintf(format, args...))) }

type wrongError string

func (e wrongError) Error() string { return string(e) }
func (wrongError) Unwrap() error   { return syscall.EIO }

// Skipf ends the test as not run.
func (t *T) Skipf(format string, args ...any) { t.Check(NotRunError(fmt.Sprintf(format, args...))) }

// Printf prints a line.
func (t *T) Printf(format string, args ...any) {
	_, err := fmt.Fprintf(t.Out, format+"\n", args...)
	t.Check(err)
}

// CloseLater closes c once both ends have finished.
func (t *T) CloseLater(c io.Closer) { t.closers = append(t.closers, c) }

func (t *T) cleanUp() (err error) {
	for _, c := range slices.Backward(t.closers) {
		err = errors.Join(err, c.Close())
	}
	return err
}

func (t *T) run(test Test) (err error) {
	defer func() {
		if r := recover(); r != nil {
			s, ok := r.(stop)
			if !ok {
				panic(r)
			}
			err = s.err
		}
	}()
	t.choose(test)
	t.open()
	t.chooseSizes(test)
	test.Run(t)
	return nil
}

// Applies returns a NotRunError if the test cannot run with these options.
func (test Test) Applies(terms Terms) error {
	switch {
	case test.Run == nil:
		return NotRunError(test.Summary)
	case terms.Type == RDM:
		return NotRunError("verbs has no rdm endpoint: libfabric builds it in software over RC")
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
		t.Device, t.Port = path.Device, path.Port
	}
	t.Dev = Must(uverbs.Open(t.Host, t.Device))(t)
	t.CloseLater(t.Dev)
	t.PD = Must(t.Dev.AllocPD())(t)

	port := Must(t.Dev.Port(t.Port))(t)
	t.Port, t.MaxSize = port.Port, int(min(port.MaxMessage, 1<<30))
	if t.Type == Dgram {
		t.MaxSize = port.ActiveMTU.Bytes()
	}
	t.MaxSize = min(t.MaxSize, Swap(t, t.MaxSize))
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
}

// Size returns the size for a functional test: the largest that was asked for.
func (t *T) Size() int { return slices.Max(t.Sizes) }

// Count returns the iterations of a functional test.
func (t *T) Count() int { return cmp.Or(t.Iterations, 1000) }

// Swap gives the peer a value over the control connection, and returns the peer's.
func Swap[V any](t *T, ours V) (theirs V) {
	t.Check(t.session.send(message{Value: Must(json.Marshal(ours))(t)}))
	select {
	case value := <-t.values:
		t.Check(json.Unmarshal(value, &theirs))
	case <-t.Context.Done():
		t.Check(t.Context.Err())
	}
	return theirs
}

// Barrier returns once the peer has reached its own.
func (t *T) Barrier() { Swap(t, true) }
