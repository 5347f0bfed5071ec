package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Key is what one end tells the other about a QP: perftest's struct pingpong_dest.
type Key struct {
	traffic.Offer
	// GIDIndex is nil if packets carry no GID. perftest is then not given it.
	GIDIndex *int `json:"gid_index"`
}

// The sizes of a key: as text without and with a GID, and as the struct that rdma_cm carries.
const (
	shortText = 59
	longText  = 108
	structure = 56
	// From version 6.29 the struct has a second address, after the first.
	secondAddressAt, secondAddressSize = 32, 8
)

func (k Key) text() []byte {
	e := &k.Endpoint
	b := fmt.Appendf(nil, "%04x:%04x:%06x:%06x:%08x:%016x:", uint16(e.LID), max(e.Reads, 1), uint32(e.QPN), uint32(e.PSN), k.Memory.Key, k.Memory.Addr)
	if k.GIDIndex == nil {
		return fmt.Appendf(b, "%08x\x00", k.SRQ)
	}
	for _, part := range e.GID {
		b = fmt.Appendf(b, "%02x:", part)
	}
	return fmt.Appendf(b, "%08x:\x00", k.SRQ)
}

func parseText(text []byte) (k Key, _ error) {
	const head = 6 // numbers before the GID
	wrong := fmt.Errorf("the peer sent %q for an address", bytes.TrimRight(text, "\x00"))
	var numbers []uint64
	for field := range strings.SplitSeq(strings.TrimRight(string(text), ":\x00"), ":") {
		n, err := strconv.ParseUint(field, 16, 64)
		if err != nil {
			return k, wrong
		}
		numbers = append(numbers, n)
	}
	var gid ib.GID
	switch len(numbers) {
	case head + 1:
	case head + len(gid) + 1:
		k.GIDIndex = new(0)
		for i := range gid {
			gid[i] = byte(numbers[head+i])
		}
	default:
		return k, wrong
	}
	k.Offer = layout{
		LID: uint32(numbers[0]), Reads: uint32(numbers[1]), QPN: uint32(numbers[2]), PSN: uint32(numbers[3]),
		RKey: uint32(numbers[4]), Addr: numbers[5], GID: gid, SRQ: uint32(numbers[len(numbers)-1]),
	}.offer()
	return k, nil
}

// layout is the struct, in network byte order.
type layout struct {
	LID, Reads, QPN, PSN, RKey, _ uint32
	Addr                          uint64
	GID                           ib.GID
	SRQ                           uint32
	GIDIndex                      int32
}

func (l layout) offer() traffic.Offer {
	return traffic.Offer{
		Endpoint: uverbs.Endpoint{
			LID: ib.LID(l.LID), GID: l.GID, QPN: ib.QPN(l.QPN), PSN: ib.PSN(l.PSN) & ib.MaxPSN, Reads: uint8(min(l.Reads, math.MaxUint8)),
		},
		Memory: uverbs.Remote{Addr: l.Addr, Key: l.RKey}, SRQ: l.SRQ,
	}
}

func (k Key) binary() []byte {
	e := &k.Endpoint
	l := layout{
		LID: uint32(e.LID), Reads: uint32(max(e.Reads, 1)), QPN: uint32(e.QPN), PSN: uint32(e.PSN),
		RKey: k.Memory.Key, Addr: k.Memory.Addr, GID: e.GID, SRQ: k.SRQ, GIDIndex: -1,
	}
	if k.GIDIndex != nil {
		l.GIDIndex = int32(*k.GIDIndex)
	}
	b, _ := binary.Append(nil, binary.BigEndian, l) // its size is fixed
	return b
}

func parseBinary(b []byte) Key {
	var l layout
	_, _ = binary.Decode(b, binary.BigEndian, &l) // the caller has read that many bytes
	if l.GIDIndex < 0 {
		l.GID = ib.GID{} // perftest leaves it unset
		return Key{Offer: l.offer()}
	}
	return Key{l.offer(), new(int(l.GIDIndex))}
}
