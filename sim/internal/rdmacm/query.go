package rdmacm

import (
	"cmp"
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// pathData mirrors struct ib_path_rec_data.
type pathData struct {
	flags, _ uint32
	record   [64]byte
}

const pathFlags = abi.PathGmp | abi.PathPrimary | abi.PathBidirectional

// sockaddrIB mirrors struct sockaddr_ib.
type sockaddrIB struct {
	family  uint16
	pkey    abi.BE16
	_       abi.BE32
	gid     ib.GID
	service abi.BE64
	_       [2]abi.BE64
}

const familyIB = 27

// device returns what the responses say of the id's device, or zeros.
func (i *id) device() (guid uint64, number uint8) {
	if i.link == nil {
		return 0, 0
	}
	var be abi.BE64
	be.Set(uint64(i.nodeGUID))
	return abi.Decode[uint64](be[:]), uint8(i.Number)
}

// peer returns the remote address, which has the local one's family even while it is unknown.
func (i *id) peer() netip.AddrPort {
	if i.local.Addr().Is4() {
		return cmp.Or(i.remote, netip.AddrPortFrom(netip.IPv4Unspecified(), 0))
	} else if i.local.IsValid() {
		return cmp.Or(i.remote, netip.AddrPortFrom(netip.IPv6Unspecified(), 0))
	}
	return i.remote
}

func queryRoute(c *call, r *abi.CMQuery) error {
	return c.file.with(r.ID, func(i *id) error {
		response := abi.CMQueryRouteResp{IbdevIndex: i.deviceIndex, NumPaths: uint32(flag(i.routed))}
		response.NodeGUID, response.PortNum = i.device()
		abi.PutSockaddr(response.SrcAddr[:], i.local)
		abi.PutSockaddr(response.DstAddr[:], i.peer())
		p, out := &i.path, &response.IBRoute[0]
		if i.routed {
			*out = abi.PathRec{
				RawTraffic: uint32(flag(p.RawTraffic)), Reversible: uint32(flag(p.Reversible)), MTU: uint32(p.MTU),
				HopLimit: p.HopLimit, TrafficClass: p.TrafficClass, NumbPath: p.NumPaths, SL: uint8(p.SL),
				MTUSelector: uint8(p.MTUSelector), RateSelector: uint8(p.RateSelector), Rate: uint8(p.Rate),
				PacketLifeTimeSelector: uint8(p.PacketLifeSelector), PacketLifeTime: uint8(p.PacketLife), Preference: p.Preference,
			}
			out.DLID.Set(uint16(p.DLID))
			out.SLID.Set(uint16(p.SLID))
			out.FlowLabel.Set(p.FlowLabel)
		}
		out.DGID, out.SGID = p.DGID, p.SGID
		out.PKey.Set(uint16(p.PKey))
		return c.respond(r.Response, abi.Bytes(&response))
	})
}

func query(c *call, r *abi.CMQuery) error {
	return c.file.with(r.ID, func(i *id) error {
		switch {
		case r.Option > abi.CMQueryGID:
			return syscall.ENOSYS
		case r.Option == abi.CMQueryPath && c.out >= abi.Size[abi.CMQueryPathResp]():
			return c.respond(r.Response, i.describePath(c.out))
		case r.Option == abi.CMQueryPath || c.out < abi.Size[abi.CMQueryAddrResp]()-laterFields:
			return syscall.ENOSPC
		}
		return c.respond(r.Response, abi.Bytes(i.describeAddresses(r.Option == abi.CMQueryGID)))
	})
}

func (i *id) describePath(room int) []byte {
	response := abi.Bytes(&abi.CMQueryPathResp{NumPaths: uint32(flag(i.routed))})
	if !i.routed || room < len(response)+abi.Size[pathData]() {
		return response
	}
	data := pathData{flags: pathFlags}
	i.path.Encode(data.record[:])
	return append(response, abi.Bytes(&data)...)
}

func (i *id) describeAddresses(asGIDs bool) *abi.CMQueryAddrResp {
	var pkey abi.BE16
	if i.link != nil && i.Node.LinkLayer != ib.Ethernet { // Linux reads it from IPoIB's broadcast address
		pkey.Set(uint16(i.path.PKey))
	}
	put := func(b []byte, address netip.AddrPort, gid ib.GID) uint16 {
		if !asGIDs {
			return uint16(abi.PutSockaddr(b, address))
		}
		a := sockaddrIB{family: familyIB, pkey: pkey, gid: gid}
		a.service.Set(portNumber{i.space, address.Port()}.serviceID())
		return uint16(copy(b, abi.Bytes(&a)))
	}
	r := &abi.CMQueryAddrResp{IbdevIndex: i.deviceIndex, PKey: abi.Decode[uint16](pkey[:])}
	r.NodeGUID, r.PortNum = i.device()
	r.SrcSize, r.DstSize = put(r.SrcAddr[:], i.local, i.path.SGID), put(r.DstAddr[:], i.peer(), i.path.DGID)
	return r
}
