package packet

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Syndrome is a responder's verdict: a kind in bits 6 and 5, and a value below.
type Syndrome uint8

const (
	kindACK    = 0
	kindRNRNAK = 1
	kindNAK    = 3
)

var nakNames = [...]string{"PSN sequence error", "invalid request", "remote access error", "remote operational error", "invalid RD request"}

// IsACK reports whether s accepts the request.
func (s Syndrome) IsACK() bool { return s>>5 == kindACK }

// IsRNR reports whether s says that no receive was posted.
func (s Syndrome) IsRNR() bool { return s>>5 == kindRNRNAK }

// NAK returns what is wrong, such as "remote access error", or "" if s is no such NAK.
func (s Syndrome) NAK() string {
	if value := int(s & 0x1f); s>>5 == kindNAK && value < len(nakNames) {
		return nakNames[value]
	}
	return ""
}

// Wait returns how long an RNR NAK tells the requester to wait.
func (s Syndrome) Wait() time.Duration { return ib.RNRTimer(s & 0x1f).Duration() }

func (s Syndrome) String() string {
	switch {
	case s.IsACK():
		return "ACK"
	case s.IsRNR():
		return fmt.Sprintf("RNR NAK, wait %v", s.Wait())
	case s.NAK() != "":
		return "NAK, " + s.NAK()
	}
	return fmt.Sprintf("reserved syndrome 0x%02x", uint8(s))
}
