// Package ib is the vocabulary of InfiniBand and RoCE: addresses, keys, sizes,
// rates and states. Numbers are the specification's. Every type that is not
// read as a plain number prints and parses as text, and so also as JSON.
package ib

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// LID is a local identifier: the address of a port within one subnet.
type LID uint16

// The ranges of LIDs. Zero means that none has been assigned.
const (
	MaxUnicastLID   LID = 0xbfff
	MinMulticastLID LID = 0xc000
	PermissiveLID   LID = 0xffff
)

// IsMulticast reports whether l names a multicast group.
func (l LID) IsMulticast() bool { return l >= MinMulticastLID && l != PermissiveLID }

// ParseLID reads a LID in decimal, or in hexadecimal after 0x.
func ParseLID(s string) (LID, error) {
	n, err := parseNumber("LID", s, 16)
	return LID(n), err
}

// Port is a port's number on its node. Adapters count from 1; port 0 of a
// switch is the switch itself.
type Port uint8

// GUID is the permanent identifier of a node or port.
type GUID uint64

// ParseGUID reads up to 16 hexadecimal digits, with or without 0x and colons.
func ParseGUID(s string) (GUID, error) {
	digits := strings.ReplaceAll(strings.TrimPrefix(fold(s), "0x"), ":", "")
	n, err := strconv.ParseUint(digits, 16, 64)
	if err != nil {
		return 0, fmt.Errorf("GUID %q is not 1 to 16 hexadecimal digits", s)
	}
	return GUID(n), nil
}

func (g GUID) String() string { return fmt.Sprintf("0x%016x", uint64(g)) }

// Grouped returns the form that sysfs and ibv_devinfo use: 0002:c903:0000:0001.
func (g GUID) Grouped() string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(g>>48), uint16(g>>32), uint16(g>>16), uint16(g))
}

// MarshalText implements [encoding.TextMarshaler].
func (g GUID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (g *GUID) UnmarshalText(text []byte) error { return unmarshal(g, text, ParseGUID) }

// GID is a global identifier, in wire order. On InfiniBand it is a subnet
// prefix and a port GUID; on RoCE it is an IP address.
type GID [16]byte

// DefaultPrefix is the subnet prefix of a fabric that was not given another.
const DefaultPrefix uint64 = 0xfe80 << 48

// MakeGID joins a subnet prefix and a port GUID.
func MakeGID(prefix uint64, port GUID) GID {
	var g GID
	binary.BigEndian.PutUint64(g[:], prefix)
	binary.BigEndian.PutUint64(g[8:], uint64(port))
	return g
}

// GIDFromAddr returns the RoCE GID of an IPv4 or IPv6 address.
func GIDFromAddr(addr netip.Addr) GID { return addr.As16() }

// ParseGID reads a GID written as an IPv6 or IPv4 address.
func ParseGID(s string) (GID, error) {
	addr, err := netip.ParseAddr(fold(s))
	if err != nil {
		return GID{}, fmt.Errorf("GID %q is not written as an IP address", s)
	}
	return GIDFromAddr(addr), nil
}

// Prefix returns the upper half of g.
func (g GID) Prefix() uint64 { return binary.BigEndian.Uint64(g[:]) }

// GUID returns the lower half of g.
func (g GID) GUID() GUID { return GUID(binary.BigEndian.Uint64(g[8:])) }

// Addr returns g as an IP address, which is IPv4 if g maps one.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

// IsZero reports whether g is all zeros, as an empty table slot is.
func (g GID) IsZero() bool { return g == GID{} }

// IsMulticast reports whether g names a multicast group.
func (g GID) IsMulticast() bool { return g.Addr().IsMulticast() }

func (g GID) String() string { return netip.AddrFrom16(g).String() }

// MarshalText implements [encoding.TextMarshaler].
func (g GID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (g *GID) UnmarshalText(text []byte) error { return unmarshal(g, text, ParseGID) }
