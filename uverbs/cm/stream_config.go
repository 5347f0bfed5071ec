package cm

import (
	"cmp"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/duration"
)

// StreamConfig tunes a stream. Its zero value works, and the two ends need not agree.
type StreamConfig struct {
	// Config takes no Type or PrivateData here. Its Timeout is 67 ms if zero, so
	// a stream connects again after about half a second of silence.
	Config
	// Buffer is the most that this end holds of each direction: from 4 KiB to
	// 64 MiB, rounded up to 4 KiB, and 256 KiB if zero. Only a busy direction
	// locks that much memory.
	Buffer int
	// KeepAlive is how often an idle stream checks that its peer is there; 15 s
	// if zero, and never if negative.
	KeepAlive time.Duration
	// ResumeTimeout is how long a stream tries to reach a peer that it has lost;
	// a minute if zero. If it is negative, the stream fails at once.
	ResumeTimeout time.Duration
}

const (
	defaultBuffer        = 256 << 10
	defaultKeepAlive     = 15 * time.Second
	defaultResumeTimeout = time.Minute
	defaultStreamTimeout = 67 * time.Millisecond
)

func (c StreamConfig) settled() (_ StreamConfig, err error) {
	c.Buffer, c.Timeout = cmp.Or(c.Buffer, defaultBuffer), cmp.Or(c.Timeout, defaultStreamTimeout)
	c.KeepAlive, c.ResumeTimeout = cmp.Or(c.KeepAlive, defaultKeepAlive), cmp.Or(c.ResumeTimeout, defaultResumeTimeout)
	switch {
	case c.Buffer < 0 || c.Buffer > maxBuffer:
		return c, invalid("Buffer is %d bytes, outside 0-%d", c.Buffer, maxBuffer)
	case c.Timeout < 0:
		return c, invalid("a stream needs a Timeout, to notice a dead peer")
	case len(c.PrivateData) > 0 || cmp.Or(c.Type, uverbs.RC) != uverbs.RC:
		return c, invalid("a stream is RC, and uses the private data itself")
	}
	c.Buffer, c.Timeout = (c.Buffer+minBuffer-1)/minBuffer*minBuffer, min(c.Timeout, time.Hour)
	c.Config, err = c.Config.settled()
	return c, cmp.Or(err, duration.Check("KeepAlive", c.KeepAlive), duration.Check("ResumeTimeout", c.ResumeTimeout))
}
