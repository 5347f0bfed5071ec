package uverbs

import (
	"fmt"
	"strconv"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Endpoint is what a peer needs to reach a QP. It marshals as one line of text,
// to send by any means. Where MTU, PKey or QKey is zero, the peer assumes its own.
type Endpoint struct {
	LID   ib.LID
	GID   ib.GID
	QPN   ib.QPN
	PSN   ib.PSN // of the QP's first packet
	MTU   ib.MTU // of its port
	PKey  ib.PKey
	QKey  ib.QKey // UD
	Reads uint8   // reads and atomics that it serves at once; taken as 1 if zero

	// NeedsGRH asks the peer to put GID into each packet, since the LID alone does
	// not reach the QP. It is set on an InfiniBand virtual function.
	NeedsGRH bool
	// IPv6, unless zero, is a second address beside an IPv4 GID. It serves a
	// RoCE peer that has no IPv4 address.
	IPv6 ib.GID
}

func (e Endpoint) String() string {
	text := fmt.Sprintf("lid=%#x gid=%v qpn=%#x psn=%#x mtu=%d pkey=%#x qkey=%#x reads=%d",
		uint16(e.LID), e.GID, uint32(e.QPN), uint32(e.PSN), e.MTU.Bytes(), uint16(e.PKey), uint32(e.QKey), e.Reads)
	if e.NeedsGRH {
		text += " grh=1"
	}
	if !e.IPv6.IsZero() {
		text += " ipv6=" + e.IPv6.String()
	}
	return text
}

func (e *Endpoint) place() string {
	if e.LID == 0 {
		return e.GID.String()
	}
	return fmt.Sprintf("LID %d", e.LID)
}

// MarshalText returns the same as String.
func (e Endpoint) MarshalText() ([]byte, error) { return []byte(e.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (e *Endpoint) UnmarshalText(text []byte) error {
	var v Endpoint
	err := parseFields(text, []string{"lid", "gid", "qpn", "psn"}, map[string]func(string) error{
		"lid": number(&v.LID, 16), "qpn": number(&v.QPN, 24), "psn": number(&v.PSN, 24),
		"pkey": number(&v.PKey, 16), "qkey": number(&v.QKey, 32), "reads": number(&v.Reads, 8),
		"gid":  func(s string) error { return v.GID.UnmarshalText([]byte(s)) },
		"ipv6": func(s string) error { return v.IPv6.UnmarshalText([]byte(s)) },
		"grh": func(s string) (err error) {
			v.NeedsGRH, err = strconv.ParseBool(s)
			return err
		},
		"mtu": func(s string) error {
			bytes, err := strconv.Atoi(s)
			if err == nil && bytes != 0 {
				v.MTU, err = ib.MTUOf(bytes)
			}
			return err
		},
	})
	if err != nil {
		return fmt.Errorf("endpoint %.200q: %w", text, err)
	}
	*e = v
	return nil
}

// Endpoint returns what to give the peer for its [QP.Connect] or [QP.Destination].
// Of a Manual QP it has only the QPN.
func (qp *QP) Endpoint() Endpoint {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	return qp.local
}

// Source returns the GID table entry that the QP uses, or would use if its packets carried a GID.
func (qp *QP) Source() GIDEntry {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.source.GID.IsZero() {
		return qp.chosen
	}
	return qp.source
}

// nextPSN draws from the host's seed (splitmix64), so that a simulated run repeats.
func (d *Device) nextPSN() ib.PSN {
	x := d.psns.Add(0x9e3779b97f4a7c15)
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return ib.PSN(x>>40) & ib.MaxPSN
}
