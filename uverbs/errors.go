package uverbs

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Errors to match with errors.Is.
var (
	// ErrClosed is the error of a call on a closed object. It is [fs.ErrClosed].
	ErrClosed = fs.ErrClosed
	// ErrNoDevice says that the host has no usable device, or none of the name.
	ErrNoDevice = errors.New("no RDMA device")
	// ErrOverrun says that a CQ received more completions than it holds. It and its QPs are lost.
	ErrOverrun = errors.New("CQ overrun")
	// ErrDeviceFailed says that the device has failed or was removed.
	ErrDeviceFailed = errors.New("the device has failed or was removed")
	// ErrNotReady says that a QP is not in a state to take the request.
	ErrNotReady = errors.New("queue pair not ready")

	// ErrQueueFull refuses a request until earlier ones have been polled. Returning it allocates nothing.
	ErrQueueFull = work.ErrQueueFull
	// ErrTooManyBuffers refuses a request with more buffers than the queue was created for.
	ErrTooManyBuffers = work.ErrTooManyBuffers
	// ErrInlineTooLong refuses a request with more inline data than the queue was created for.
	ErrInlineTooLong = work.ErrInlineTooLong
	// ErrInvalidWork refuses a request that the queue could never carry out.
	ErrInvalidWork = work.ErrInvalidWork
)

// Error is a failed call. errors.Is and errors.As see both Err and Cause.
type Error struct {
	Object string // such as "mlx5_0" or "mlx5_0 QP 0x000048"
	Op     string
	Err    error // the errno, or what was wrong with the request
	Cause  error // what lies behind an errno, if that could be established
}

func (e *Error) Error() string {
	text := fmt.Sprintf("%s: %s: %v", e.Object, e.Op, e.Err)
	if e.Cause != nil {
		text += fmt.Sprintf(" (%v)", e.Cause)
	}
	return text
}

func (e *Error) Unwrap() []error {
	if e.Cause == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.Cause}
}

// LimitError says that more was asked for than a queue or device allows.
type LimitError = work.LimitError

// MemlockError says that RLIMIT_MEMLOCK left no room for a region or a queue's ring.
type MemlockError struct {
	Limit, Pinned, Request uint64 // bytes
}

func (e *MemlockError) Error() string {
	return fmt.Sprintf("RLIMIT_MEMLOCK is %d bytes, %d are pinned already and this needs %d more; "+
		"raise it with ulimit -l, systemd's LimitMEMLOCK= or docker's --ulimit memlock=-1, or grant CAP_IPC_LOCK",
		e.Limit, e.Pinned, e.Request)
}

// within returns an error unless 0 <= asked <= limit.
func within(what string, asked, limit int) error {
	if asked < 0 {
		return fmt.Errorf("%w: %d %s", syscall.EINVAL, asked, what)
	}
	if asked > limit {
		return &LimitError{What: what, Asked: int64(asked), Limit: int64(limit), Err: syscall.EINVAL}
	}
	return nil
}

// removal returns ErrDeviceFailed if that is what lies behind err. A removed
// device answers every call with EIO, but mlx5's firmware may also answer one so.
func (d *Device) removal(err error) error {
	if !errors.Is(err, syscall.EIO) || errors.Is(err, ErrDeviceFailed) || d.conn == nil {
		return nil
	}
	if _, err := d.conn.QueryPort(1); errors.Is(err, syscall.EIO) {
		return ErrDeviceFailed
	}
	return nil
}

// creationCause looks for the limit behind a failure to create an object.
func (d *Device) creationCause(err error, k kind) error {
	if k == kindMR && errors.Is(err, syscall.EFAULT) {
		return errors.New("part of the memory is not mapped, or is read-only and the access rights allow writing")
	}
	if k == kindMR && errors.Is(err, syscall.EOPNOTSUPP) {
		return fmt.Errorf("the device's access rights are %s", d.accessRights())
	}
	if !errors.Is(err, syscall.ENOMEM) && !errors.Is(err, syscall.EPERM) && !errors.Is(err, syscall.EINVAL) {
		return nil
	}
	limits := d.host.Limits()
	if pin, ok := errors.AsType[*provider.PinError](err); ok && limits.Memlock != host.Unlimited && !errors.Is(err, syscall.EINVAL) {
		page := uint64(d.host.PageSize())
		if size := uint64(pin.Bytes); limits.Pinned+size > limits.Memlock&^(page-1) {
			return &MemlockError{Limit: limits.Memlock, Pinned: limits.Pinned, Request: size}
		}
	}
	d.mu.Lock()
	open := d.counts[k]
	d.mu.Unlock()
	// Some objects of the device's maximum are reserved, so ours stop a little short of it.
	if most := d.attrs.maxOf(k); most > 0 && open >= most-most/100-1 {
		limit := &LimitError{What: k.String() + "s", Asked: int64(open + 1), Limit: int64(most)}
		if open < most {
			limit.Advice = "the device reserves some"
		}
		return limit
	}
	if errors.Is(err, syscall.ENOMEM) && limits.Mappings >= limits.MaxMappings {
		return &LimitError{What: "mappings", Asked: int64(limits.Mappings + 1), Limit: int64(limits.MaxMappings), Advice: "raise vm.max_map_count"}
	}
	return nil
}
