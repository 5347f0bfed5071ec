package cm

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/duration"
)

// QKey is the Q_Key of every UD QP that is reached through the connection manager.
const QKey ib.QKey = 0x01234567

// The most private data that each message carries. The receiver always gets
// that many bytes: the transport pads with zeros, and keeps no length.
const (
	MaxConnectData = 56
	MaxAcceptData  = 196
	MaxRejectData  = 148
	MaxLookupData  = 180
	MaxAnswerData  = 136 // also of a rejected lookup
)

// Config tunes a dial or a listener. Its zero value works.
type Config struct {
	// Type is RC if zero. UD is for Route.Lookup, Route.Join and Request.Answer,
	// and has port numbers of its own, as UDP has beside TCP.
	Type uverbs.QPType
	// Source is the address to dial from, and so picks the device. If it is
	// zero, the routing table decides. Its port may be zero.
	Source netip.AddrPort
	// PrivateData is what Dial and Listener.Accept send.
	PrivateData []byte
	// Backlog is how many requests may wait for a listener. If zero it is 1024,
	// Linux's usual limit. One more is dropped, and comes again after four seconds.
	Backlog int
	// SendOnly joins a multicast group without receiving from it.
	SendOnly bool

	// TOS is the type of service. On RoCE it is the IP header's; on InfiniBand
	// the subnet manager's policy may choose an SL by it.
	TOS uint8
	// SL, as in new(ib.SL(2)), overrides the path's service level for what this end sends.
	SL *ib.SL

	// These four are as in [uverbs.ConnectConfig]. Timeout is 134 ms if zero, so a
	// request to a dead peer fails in about a second. A peer that finds no receive
	// here waits 0.64 ms, and this end retries for ever.
	Timeout    time.Duration
	Retries    *int
	RNRRetries *int
	RNRDelay   time.Duration
}

const (
	defaultBacklog  = 1024
	defaultTimeout  = 134 * time.Millisecond // the path's is 2.1 s with OpenSM's defaults
	defaultRNRDelay = 640 * time.Microsecond
	maxRetries      = 7
	maxReads        = 16
)

// settled returns the config with its defaults filled in, sharing nothing with the caller's.
func (c Config) settled() (Config, error) {
	c.Type, c.Backlog, c.RNRDelay = cmp.Or(c.Type, uverbs.RC), cmp.Or(c.Backlog, defaultBacklog), cmp.Or(c.RNRDelay, defaultRNRDelay)
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.Retries, c.RNRRetries = new(*cmp.Or(c.Retries, new(maxRetries))), new(*cmp.Or(c.RNRRetries, new(uverbs.RetryForever)))
	c.PrivateData = append([]byte(nil), c.PrivateData...)
	if c.SL != nil {
		c.SL = new(*c.SL)
	}
	switch {
	case c.Type != uverbs.RC && c.Type != uverbs.UD:
		return c, invalid("the type is %v, and the connection manager takes RC or UD", c.Type)
	case c.SL != nil && *c.SL > ib.MaxSL:
		return c, invalid("SL %d is outside 0-%d", *c.SL, ib.MaxSL)
	case *c.Retries < 0 || *c.Retries > maxRetries:
		return c, invalid("Retries is %d, outside 0-%d", *c.Retries, maxRetries)
	case *c.RNRRetries < 0 || *c.RNRRetries > maxRetries:
		return c, invalid("RNRRetries is %d, outside 0-%d", *c.RNRRetries, maxRetries)
	case c.Backlog < 0 || c.RNRDelay < 0:
		return c, invalid("Backlog and RNRDelay cannot be negative")
	}
	return c, cmp.Or(duration.Check("Timeout", c.Timeout), duration.Check("RNRDelay", c.RNRDelay))
}

// needs refuses a call that is for the other type of queue pair.
func (c *Config) needs(t uverbs.QPType) error {
	if c.Type != t {
		return invalid("the call is for %v, and Config.Type is %v", t, c.Type)
	}
	return nil
}

func fits(data []byte, limit int) error {
	if len(data) > limit {
		return invalid("%d bytes of private data, and this message holds %d", len(data), limit)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", syscall.EINVAL, fmt.Sprintf(format, args...))
}
