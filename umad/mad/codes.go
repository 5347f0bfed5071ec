package mad

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Hex64 is a key, prefix or ID. It is written in hexadecimal, and so is a
// string in JSON, whose numbers lose bits.
type Hex64 uint64

func (h Hex64) String() string { return fmt.Sprintf("0x%016x", uint64(h)) }

// MarshalText implements [encoding.TextMarshaler].
func (h Hex64) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. Without 0x, it reads decimal.
func (h *Hex64) UnmarshalText(text []byte) error {
	n, err := parseUint(string(text), 64)
	*h = Hex64(n)
	return err
}

func parseUint(s string, bits int) (uint64, error) {
	digits, isHex := strings.CutPrefix(strings.ToLower(strings.TrimSpace(s)), "0x")
	n, err := strconv.ParseUint(digits, 10+6*int(bit(isHex)), bits)
	if err != nil {
		return 0, fmt.Errorf("%q is not a number from 0 to %d", s, uint64(1)<<bits-1)
	}
	return n, nil
}

// Text is a name of up to 64 bytes. It comes from another node, so quote it
// before showing it.
type Text [64]byte

// MakeText returns the first 64 bytes of s.
func MakeText(s string) (t Text) {
	copy(t[:], s)
	return t
}

func (t Text) String() string {
	text, _, _ := bytes.Cut(t[:], []byte{0})
	return string(text)
}

// MarshalText implements [encoding.TextMarshaler].
func (t Text) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *Text) UnmarshalText(text []byte) error {
	if len(text) > len(t) {
		return fmt.Errorf("%q is longer than %d bytes", text, len(t))
	}
	*t = MakeText(string(text))
	return nil
}

// Selector says how the MTU, rate or lifetime of a record compares with the
// one in a query.
type Selector uint8

// The selectors. Best is the largest MTU or rate, and the shortest lifetime.
const (
	GreaterThan Selector = iota
	LessThan
	Exactly
	Best
)

// Accepts reports whether a record's value satisfies a query. Give rates in
// Gb/s, since their codes are not in order.
func (s Selector) Accepts(record, query float64) bool {
	return s == Best || s == GreaterThan && record > query || s == LessThan && record < query || s == Exactly && record == query
}

var selectorNames = []string{"greater than", "less than", "exactly", "best"}

func (s Selector) String() string { return nameAt(s, selectorNames...) }

// MarshalText implements [encoding.TextMarshaler].
func (s Selector) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. It also reads the code.
func (s *Selector) UnmarshalText(text []byte) error { return parseName(s, text, 2, selectorNames) }

// JoinState is a set of ways to belong to a multicast group.
type JoinState uint8

// The kinds of member. Only full members keep a group alive.
const (
	FullMember JoinState = 1 << iota
	NonMember
	SendOnlyNonMember
	SendOnlyFullMember
)

func (j JoinState) String() string {
	return flagNames(j, ", ", "full member", "non-member", "send-only non-member", "send-only full member")
}

// SMState is the state of a subnet manager.
type SMState uint8

// The states of a subnet manager.
const (
	SMNotActive SMState = iota
	SMDiscovering
	SMStandby
	SMMaster
)

var smStateNames = []string{"not active", "discovering", "standby", "master"}

func (s SMState) String() string { return nameAt(s, smStateNames...) }

// MarshalText implements [encoding.TextMarshaler].
func (s SMState) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler]. It also reads the code.
func (s *SMState) UnmarshalText(text []byte) error { return parseName(s, text, 4, smStateNames) }

// RMPPType is the kind of an RMPP packet.
type RMPPType uint8

// The kinds of RMPP packet.
const (
	RMPPData RMPPType = iota + 1
	RMPPAck
	RMPPStop
	RMPPAbort
)

func (t RMPPType) String() string { return nameAt(t, "none", "data", "ACK", "stop", "abort") }

// RMPPFlags are the flags of an RMPP packet.
type RMPPFlags uint8

// The RMPP flags. Without RMPPActive, the rest of the header means nothing.
const (
	RMPPActive RMPPFlags = 1 << iota
	RMPPFirst
	RMPPLast
)

func (f RMPPFlags) String() string { return flagNames(f, ", ", "active", "first", "last") }

// TrapNumber says what a generic [Notice] reports.
type TrapNumber uint16

// The traps of subnet management (UMAD_SM_…_TRAP in rdma-core's umad_sm.h).
const (
	trapGIDInService    TrapNumber = 64
	trapGIDOutOfService TrapNumber = 65
	trapGroupCreated    TrapNumber = 66
	trapGroupDeleted    TrapNumber = 67
	TrapLinkState       TrapNumber = 128
	trapLinkIntegrity   TrapNumber = 129
	trapBufferOverrun   TrapNumber = 130
	trapFlowControl     TrapNumber = 131
	TrapLocalChange     TrapNumber = 144
	trapBadPKey         TrapNumber = 257
	trapBadQKey         TrapNumber = 258
)

var traps = map[TrapNumber]struct {
	meaning string
	details *Layout
}{
	trapGIDInService:    {"a port came into service", &layoutGIDDetails},
	trapGIDOutOfService: {"a port went out of service", &layoutGIDDetails},
	trapGroupCreated:    {"a multicast group was created", &layoutGIDDetails},
	trapGroupDeleted:    {"a multicast group was deleted", &layoutGIDDetails},
	TrapLinkState:       {"a switch port changed state", &layoutSwitchDetails},
	trapLinkIntegrity:   {"too many link errors", &layoutPortDetails},
	trapBufferOverrun:   {"too many buffer overruns", &layoutPortDetails},
	trapFlowControl:     {"flow control updates stopped", &layoutPortDetails},
	TrapLocalChange:     {"a port's capabilities or description changed", &layoutChangeDetails},
	trapBadPKey:         {"bad P_Key", &layoutKeyDetails},
	trapBadQKey:         {"bad Q_Key", &layoutKeyDetails},
}

func (t TrapNumber) String() string {
	return strings.TrimSpace(fmt.Sprint(uint16(t), " ", traps[t].meaning))
}

// RejectReason is why a connection was refused.
type RejectReason uint16

// The reasons that programs meet most.
const (
	RejectTimeout          RejectReason = 4
	RejectInvalidServiceID RejectReason = 8
	RejectStaleConnection  RejectReason = 10
	RejectConsumer         RejectReason = 28
)

var rejectReasons = []string{
	1: "no QP", "no EEC", "no resources", "timeout", "unsupported request", "invalid communication ID",
	"invalid communication instance", "invalid service ID", "invalid transport type", "stale connection",
	"RDC does not exist", "invalid GID", "invalid LID", "invalid SL", "invalid traffic class", "invalid hop limit",
	"invalid packet rate", "invalid alternate GID", "invalid alternate LID", "invalid alternate SL",
	"invalid alternate traffic class", "invalid alternate hop limit", "invalid alternate packet rate",
	"port and CM redirection", "port redirection", "invalid path MTU", "too few responder resources",
	"consumer reject", "invalid RNR retry count", "duplicate local communication ID", "invalid class version",
	"invalid flow label", "invalid alternate flow label", 35: "vendor option not supported",
}

func (r RejectReason) String() string { return nameAt(r, rejectReasons...) }

func nameAt[T ~uint8 | ~uint16](code T, names ...string) string {
	if int(code) < len(names) && names[code] != "" {
		return names[code]
	}
	return fmt.Sprintf("unknown(%d)", uint16(code))
}

// parseName undoes [nameAt], and also reads a bare code of that many bits.
func parseName[T ~uint8](to *T, text []byte, bits int, names []string) error {
	word := strings.ReplaceAll(strings.TrimSpace(string(text)), "_", " ")
	if i := slices.IndexFunc(names, func(name string) bool { return name != "" && strings.EqualFold(name, word) }); i >= 0 {
		*to = T(i)
		return nil
	}
	code, err := parseUint(strings.TrimSuffix(strings.TrimPrefix(word, "unknown("), ")"), bits)
	if err != nil {
		return fmt.Errorf("%q is none of %s", text, strings.TrimPrefix(strings.Join(names, ", "), ", "))
	}
	*to = T(code)
	return nil
}

// flagNames names the bits of set, from bit 0 up.
func flagNames[T ~uint8 | ~uint16 | ~uint32](set T, separator string, names ...string) string {
	var words []string
	for i, name := range names {
		if flag := T(1) << i; set&flag != 0 && name != "" {
			words, set = append(words, name), set&^flag
		}
	}
	if set != 0 {
		words = append(words, fmt.Sprintf("%#x", uint32(set)))
	}
	if words == nil {
		return "none"
	}
	return strings.Join(words, separator)
}
