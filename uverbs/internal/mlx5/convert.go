package mlx5

import (
	"errors"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Package mlx imports nothing of ours, so it has twins of the types in package
// work. They have the same layouts, and a slice of one is viewed as a slice of the
// other at no cost. A test holds their constants equal.

// Buffers views buffers as package mlx takes them.
func Buffers(b []work.Buffer) []mlx.Buffer { return *(*[]mlx.Buffer)(unsafe.Pointer(&b)) }

func locator(locate provider.Locator) mlx.Locator {
	if locate == nil {
		return nil
	}
	return func(b mlx.Buffer) []byte { return locate(work.Buffer(b)) }
}

// Receives views a batch as package mlx takes it.
func Receives(r []work.Receive) []mlx.Receive { return *(*[]mlx.Receive)(unsafe.Pointer(&r)) }

// Completions views completions as package mlx fills them.
func Completions(c []work.Completion) []mlx.Completion {
	return *(*[]mlx.Completion)(unsafe.Pointer(&c))
}

var (
	ours   work.Completion
	theirs mlx.Completion
)

// If a size or an offset differs, this unsigned constant is negative and does not compile.
const _ = -(0 |
	(unsafe.Sizeof(work.Receive{}) ^ unsafe.Sizeof(mlx.Receive{})) |
	(unsafe.Offsetof(work.Receive{}.Buffer) ^ unsafe.Offsetof(mlx.Receive{}.Buffer)) |
	(unsafe.Sizeof(ours) ^ unsafe.Sizeof(theirs)) |
	(unsafe.Offsetof(ours.ID) ^ unsafe.Offsetof(theirs.ID)) |
	(unsafe.Offsetof(ours.Timestamp) ^ unsafe.Offsetof(theirs.Timestamp)) |
	(unsafe.Offsetof(ours.Len) ^ unsafe.Offsetof(theirs.Len)) |
	(unsafe.Offsetof(ours.Imm) ^ unsafe.Offsetof(theirs.Imm)) |
	(unsafe.Offsetof(ours.QPN) ^ unsafe.Offsetof(theirs.QPN)) |
	(unsafe.Offsetof(ours.SourceQPN) ^ unsafe.Offsetof(theirs.SourceQPN)) |
	(unsafe.Offsetof(ours.SourceLID) ^ unsafe.Offsetof(theirs.SourceLID)) |
	(unsafe.Offsetof(ours.PKeyIndex) ^ unsafe.Offsetof(theirs.PKeyIndex)) |
	(unsafe.Offsetof(ours.SL) ^ unsafe.Offsetof(theirs.SL)) |
	(unsafe.Offsetof(ours.PathBits) ^ unsafe.Offsetof(theirs.PathBits)) |
	(unsafe.Offsetof(ours.Op) ^ unsafe.Offsetof(theirs.Op)) |
	(unsafe.Offsetof(ours.Status) ^ unsafe.Offsetof(theirs.Status)) |
	(unsafe.Offsetof(ours.Flags) ^ unsafe.Offsetof(theirs.Flags)) |
	(unsafe.Offsetof(ours.Vendor) ^ unsafe.Offsetof(theirs.Vendor)))

// Post posts any request to a send ring, which checks the request itself.
func Post(q *mlx.SendQueue, r *provider.Request) error {
	var w mlx.Work // a literal would be built apart, and then copied
	w.ID, w.Op, w.Flags = r.ID, mlx.Op(r.Op), mlx.Flags(r.Flags)
	w.Buffers, w.Inline = Buffers(r.Buffers), r.Inline
	w.Remote = mlx.Remote{Addr: r.RemoteAddr, Key: r.RemoteKey}
	w.To = mlx.Datagram{AV: (*mlx.AV)(r.Path), QPN: uint32(r.QPN), QKey: uint32(r.QKey)}
	w.Imm, w.Compare, w.Operand = r.Imm, r.Compare, r.Operand
	w.Key, w.NewKey, w.Access = r.Key, r.NewKey, mlx.Access(r.Access)
	w.SRQ = r.SRQ
	return Neutral(q.Post(&w))
}

// Neutral returns an error of package mlx in a form that matches its twin in package work.
func Neutral(err error) error {
	if err == nil {
		return nil
	}
	return wrap(err)
}

func wrap(err error) error {
	if limit, ok := errors.AsType[*mlx.LimitError](err); ok {
		return limitError{limit}
	}
	return refusal{err}
}

var sentinels = map[error]error{
	work.ErrQueueFull: mlx.ErrQueueFull, work.ErrTooManyBuffers: mlx.ErrTooManyBuffers,
	work.ErrInlineTooLong: mlx.ErrInlineTooLong, work.ErrInvalidWork: mlx.ErrInvalidWork,
}

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func (r refusal) Is(target error) bool {
	for ours, theirs := range sentinels {
		if errors.Is(ours, target) {
			return errors.Is(r.error, theirs)
		}
	}
	return false
}

// limitError is one pointer, so that returning a full queue's error allocates nothing.
type limitError struct{ *mlx.LimitError }

func (e limitError) Is(target error) bool { return refusal{e.LimitError}.Is(target) }

func (e limitError) As(target any) bool {
	limit, ok := target.(**work.LimitError)
	if ok {
		*limit = new(work.LimitError(*e.LimitError))
		for ours, theirs := range sentinels {
			if errors.Is(e.Err, theirs) {
				(*limit).Err = ours
			}
		}
	}
	return ok
}
