package umad

import (
	"errors"
	"fmt"
	"syscall"
)

var (
	// ErrTimeout says that every try of a request went unanswered. It is ETIMEDOUT.
	ErrTimeout error = syscall.ETIMEDOUT
	// ErrNoSubnetManager says that a port has a link, but nobody has configured it.
	// Directed routes still work.
	ErrNoSubnetManager = errors.New("no subnet manager")
	// ErrDeviceFailed says that the local adapter has failed or was removed. The
	// port stays useless even if the adapter returns, so open it again.
	ErrDeviceFailed = errors.New("has failed or was removed")
)

// explain turns EIO, with which Linux answers every call on a dead adapter, into
// [ErrDeviceFailed]. Other errors stay as they are.
func (p *Port) explain(err error) error {
	if errors.Is(err, syscall.EIO) && !errors.Is(err, ErrDeviceFailed) {
		return p.errFailed(err)
	}
	return err
}

func (p *Port) errFailed(cause error) error {
	return fmt.Errorf("%v %w: %w", p, ErrDeviceFailed, cause)
}

func (p *Port) errEthernet() error {
	return fmt.Errorf("%v has the link layer Ethernet, and subnet management exists only on InfiniBand: %w", p, errors.ErrUnsupported)
}

// unsupported adds to err why the port can never do what was asked.
func unsupported(err error, why string) error {
	return explained{fmt.Sprintf("%v (%s)", err, why), errors.Join(err, errors.ErrUnsupported)}
}

// explained gives an error other words.
type explained struct {
	text string
	error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.error }
