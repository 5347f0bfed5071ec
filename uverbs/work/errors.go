package work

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
