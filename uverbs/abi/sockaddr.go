package abi

import (
	"encoding/binary"
	"net/netip"
	"strconv"
)

// Linux's address families, and the sizes of their socket addresses.
const (
	familyInet, sizeInet   = 2, 16
	familyInet6, sizeInet6 = 10, 28
)

// PutSockaddr writes a struct sockaddr_in or sockaddr_in6 to b, which holds at
// least 28 zero bytes, and returns its size. A zone counts only if it is an
// interface's index. An invalid address writes nothing.
func PutSockaddr(b []byte, a netip.AddrPort) int {
	if !a.IsValid() {
		return 0
	}
	binary.BigEndian.PutUint16(b[2:], a.Port())
	if a.Addr().Is4() {
		binary.NativeEndian.PutUint16(b, familyInet)
		copy(b[4:], a.Addr().AsSlice())
		return sizeInet
	}
	binary.NativeEndian.PutUint16(b, familyInet6)
	copy(b[8:], a.Addr().AsSlice())
	if scope, err := strconv.ParseUint(a.Addr().Zone(), 10, 32); err == nil {
		binary.NativeEndian.PutUint32(b[24:], uint32(scope))
	}
	return sizeInet6
}

// Sockaddr reads what PutSockaddr wrote. The size is zero for any other family.
func Sockaddr(b []byte) (a netip.AddrPort, size int) {
	if len(b) < sizeInet6 {
		return a, 0
	}
	port := binary.BigEndian.Uint16(b[2:])
	switch binary.NativeEndian.Uint16(b) {
	case familyInet:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:])), port), sizeInet
	case familyInet6:
		ip := netip.AddrFrom16([16]byte(b[8:]))
		if scope := binary.NativeEndian.Uint32(b[24:]); scope != 0 {
			ip = ip.WithZone(strconv.FormatUint(uint64(scope), 10))
		}
		return netip.AddrPortFrom(ip, port), sizeInet6
	}
	return a, 0
}
