package mlx

import (
	"errors"
	"fmt"
)

// Why a request was not posted. Each comes wrapped in an error that gives the numbers.
var (
	ErrQueueFull      = errors.New("queue full")
	ErrTooManyBuffers = errors.New("too many buffers")
	ErrInlineTooLong  = errors.New("inline data too long")
	ErrInvalidWork    = errors.New("invalid work request")
)

// LimitError says that more was asked for than a queue or device allows.
type LimitError struct {
	What   string // what was counted
	Asked  int64
	Limit  int64
	Err    error  // the sentinel to match, if there is one
	Advice string // may be empty
}

func (e *LimitError) Error() string {
	text := fmt.Sprintf("%d %s, but the limit is %d", e.Asked, e.What, e.Limit)
	if e.Err != nil {
		text = e.Err.Error() + ": " + text
	}
	if e.Advice != "" {
		text += "; " + e.Advice
	}
	return text
}

func (e *LimitError) Unwrap() error { return e.Err }

func exceeded(sentinel error, what string, asked, limit int) *LimitError {
	return &LimitError{What: what, Asked: int64(asked), Limit: int64(limit), Err: sentinel}
}

// queueFull returns the error of a queue that holds that many requests. A queue makes it once.
func queueFull(what string, depth int) *LimitError {
	return exceeded(ErrQueueFull, "outstanding "+what, depth+1, depth)
}

// maxBufferLen leaves the top bit of a data segment's length, which marks inline data.
const maxBufferLen = 1<<31 - 1

// plain reports whether b fills a data segment as it is: neither empty nor too long.
func (b *Buffer) plain() bool { return int32(b.Len) > 0 }

// checkBuffers returns why a request that takes up to limit buffers would refuse these, or nil.
func checkBuffers(buffers []Buffer, limit int) error {
	if len(buffers) > limit {
		return exceeded(ErrTooManyBuffers, "buffers in one request", len(buffers), limit)
	}
	for _, b := range buffers {
		if b.Len > maxBufferLen {
			return &LimitError{What: "bytes in one buffer", Asked: int64(b.Len), Limit: maxBufferLen, Err: ErrInvalidWork}
		}
	}
	return nil
}
