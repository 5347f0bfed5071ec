package ib

import (
	"fmt"
	"time"
)

// QPN is a queue pair's 24-bit number.
type QPN uint32

// MulticastQPN is the destination of every multicast datagram.
const MulticastQPN QPN = 0xffffff

// PSN is a 24-bit packet sequence number.
type PSN uint32

// MaxPSN is the last PSN before the sequence wraps to zero.
const MaxPSN PSN = 0xffffff

// Add returns the PSN n packets after p.
func (p PSN) Add(n int) PSN { return (p + PSN(n)) & MaxPSN }

// Sub returns how far p is ahead of q; it is negative if p is behind.
func (p PSN) Sub(q PSN) int { return int(int32(p-q) << 8 >> 8) }

// QKey must match for a UD queue pair to accept a datagram.
type QKey uint32

// GSIQKey is the Q_Key of every port's QP 1.
const GSIQKey QKey = 0x80010000

// SL is a service level, 0 to 15. A packet keeps it from end to end.
type SL uint8

// MaxSL is the highest service level.
const MaxSL SL = 15

// VL is a virtual lane, 0 to 15. Each hop derives it from the packet's SL.
type VL uint8

// ManagementVL carries SMPs only; data that is mapped to it is dropped.
const ManagementVL VL = 15

// PKey is a partition key: a 15-bit partition and a bit for full membership.
type PKey uint16

// DefaultPKey is full membership of the default partition.
const DefaultPKey PKey = 0xffff

// ParsePKey reads a P_Key in decimal, or in hexadecimal after 0x.
func ParsePKey(s string) (PKey, error) {
	n, err := parseNumber("P_Key", s, 16)
	return PKey(n), err
}

// Partition returns k without its membership bit. Zero is no partition.
func (k PKey) Partition() PKey { return k & 0x7fff }

// IsFull reports whether k is a full member's key.
func (k PKey) IsFull() bool { return k&0x8000 != 0 }

// Matches reports whether holders of k and other may talk: they share a
// partition and at least one is a full member.
func (k PKey) Matches(other PKey) bool {
	return k.Partition() != 0 && k.Partition() == other.Partition() && (k | other).IsFull()
}

func (k PKey) String() string { return fmt.Sprintf("0x%04x", uint16(k)) }

// MarshalText implements [encoding.TextMarshaler].
func (k PKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (k *PKey) UnmarshalText(text []byte) error { return unmarshal(k, text, ParsePKey) }

// Timeout is the 5-bit code for a time of 4.096 µs × 2^code. As a queue pair's
// ACK timeout, zero means waiting for ever.
type Timeout uint8

// MaxTimeout is the highest code: almost two and a half hours.
const MaxTimeout Timeout = 31

// TimeoutFor returns the lowest non-zero code that waits at least d.
func TimeoutFor(d time.Duration) Timeout {
	code := Timeout(1)
	for code < MaxTimeout && code.Duration() < d {
		code++
	}
	return code
}

// Duration returns the time that t stands for.
func (t Timeout) Duration() time.Duration { return 4096 << (t & MaxTimeout) }

// RNRTimer is the 5-bit code for how long a sender waits after the receiver
// had no buffer. Codes 1 to 31 ascend from 10 µs; code 0 is the longest.
type RNRTimer uint8

// MaxRNRTimer is the highest code.
const MaxRNRTimer RNRTimer = 31

// RNRTimerFor returns the code of the shortest wait that is at least d.
func RNRTimerFor(d time.Duration) RNRTimer {
	for code := RNRTimer(1); code <= MaxRNRTimer; code++ {
		if code.Duration() >= d {
			return code
		}
	}
	return 0
}

// Duration returns the time that t stands for.
func (t RNRTimer) Duration() time.Duration {
	const unit = 10 * time.Microsecond
	t &= MaxRNRTimer
	switch t {
	case 0:
		return unit << 16
	case 1:
		return unit
	}
	return unit * time.Duration(2+t%2) << (t/2 - 1) // 2, 3, 4, 6, 8, 12, …
}
