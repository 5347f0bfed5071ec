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

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/rdm"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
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

	pathKey  ib.PKey // the partition that the connection manager chose
	pathSL   ib.SL
	end      *traffic.End
	service  uverbs.Service // of the endpoints' transport
	session  *Session
	cancel   context.CancelCauseFunc
	report   func(Result)
	values   chan []byte // from the peer's Swap
	progress atomic.Bool
	closers  []io.Closer

	forEngine bool // endpoints are made with no receives posted
	vectors   map[string]*rdm.Vector
	waitset   *uverbs.Channel
	senders   []*Endpoint
	inboxes   []*Inbox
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

// closeLater closes c once both ends have finished.
func (t *T) closeLater(c io.Closer) { t.closers = append(t.closers, c) }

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
	t.vectors = map[string]*rdm.Vector{}
	t.choose(test)
	t.open(test)
	t.chooseSizes(test)
	test.Run(t)
	return nil
}

// Size returns the size for a functional test: the largest that was asked for.
func (t *T) Size() int { return slices.Max(t.Sizes) }

// Count returns the iterations of a functional test.
func (t *T) Count() int { return cmp.Or(t.Iterations, 1000) }

// Swap gives the peer a value over the control connection, and returns the peer's.
// The ends take turns, so that on the simulator every run makes the same packets.
func Swap[V any](t *T, ours V) (theirs V) {
	m := message{Value: Must(json.Marshal(ours))(t)}
	if t.Client {
		t.Check(t.session.send(m))
	}
	select {
	case value := <-t.values:
		t.Check(json.Unmarshal(value, &theirs))
	case <-t.Context.Done():
		t.Check(t.Context.Err())
	}
	if !t.Client {
		t.Check(t.session.send(m))
	}
	return theirs
}

// Barrier returns once the peer has reached its own.
func (t *T) Barrier() { Swap(t, true) }
