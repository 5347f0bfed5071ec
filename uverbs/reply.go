package uverbs

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// ReplyAddress returns the path back to the sender of a datagram, given its
// completion and the buffer that received it. Send the reply to c.SourceQPN.
// Ask before posting more receives.
func (qp *QP) ReplyAddress(c Completion, received []byte) (a Address, err error) {
	err = qp.do("find the reply address", func() error {
		if qp.transport != UD || c.Op != OpRecv && c.Op != OpRecvWrite || c.Status != Success {
			return fmt.Errorf("%w: the completion is not of a received datagram", syscall.EINVAL)
		}
		qp.mu.Lock()
		a = Address{Port: qp.attrs.Port, LID: c.SourceLID, SL: c.SL, PathBits: c.PathBits}
		qp.mu.Unlock()
		if queue, ok := qp.queue.(provider.Explainer); ok {
			a.LID = 0
			a.GID, err = queue.Sender(work.Completion(c))
			return err
		}
		if c.Flags&HasGRH == 0 {
			return nil
		}
		if len(received) < GRHSize {
			return fmt.Errorf("%w: %d bytes are fewer than the %d of the header", syscall.EINVAL, len(received), GRHSize)
		}
		return qp.dev.reverse(&a, [GRHSize]byte(received))
	})
	return a, err
}

// reverse turns a received header round.
func (d *Device) reverse(a *Address, header [GRHSize]byte) error {
	const nextHeaderUDP, ecnBits = 17, 3
	port, err := d.knownPort(a.Port)
	if err != nil {
		return err
	}
	var ours ib.GID
	kind := ib.GIDInfiniBand
	if ip := header[20:]; port.LinkLayer == ib.Ethernet && isIPv4(header) {
		a.GID, ours = ib.GIDFromAddr(netip.AddrFrom4([4]byte(ip[12:]))), ib.GIDFromAddr(netip.AddrFrom4([4]byte(ip[16:])))
		a.TrafficClass, kind = ip[1], ib.GIDRoCEv2
	} else {
		first := binary.BigEndian.Uint32(header[:])
		a.GID, ours, a.TrafficClass, a.FlowLabel = ib.GID(header[8:]), ib.GID(header[24:]), uint8(first>>20), first&0xfffff
		if header[6] == nextHeaderUDP {
			kind = ib.GIDRoCEv2
		} else if port.LinkLayer == ib.Ethernet {
			kind = ib.GIDRoCEv1
		}
	}
	if kind == ib.GIDRoCEv2 {
		a.TrafficClass &^= ecnBits // they tell of the way here, and a mark must not be sent back
	}
	var source GIDEntry
	if ours.IsMulticast() {
		source, err = d.sourceFor(&port, a.GID, kind)
	} else {
		source, err = d.locateGID(&port, GIDEntry{GID: ours, Type: kind})
	}
	a.GIDIndex, a.HopLimit = source.Index, defaultHopLimit
	return err
}

// isIPv4 tells an IPv4 header in the last 20 bytes from an IPv6 header in all
// 40. Before an IPv4 header the bytes are undefined and may look like IPv6, so
// then its checksum decides.
func isIPv4(header [GRHSize]byte) bool {
	ip := header[20:]
	if ip[0] != 0x45 {
		return false
	}
	var sum uint32
	for i := 0; i < len(ip); i += 2 {
		sum += uint32(binary.BigEndian.Uint16(ip[i:]))
	}
	return header[0]>>4 != 6 || sum%0xffff == 0
}
