package rdmacm

import (
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/ibcm"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// link is a port with its network interface.
type link struct {
	*fabric.Port
	network   *Network
	cm        *ibcm.Port
	addresses []netip.Prefix // on InfiniBand
	rail      uint32         // its adapter's index in its own host

	sa      *mads.Agent
	lastTID uint32
	members []*member
}

func (l *link) owns(address netip.Addr) bool {
	if nic := ethernet.Of(l.Port); nic != nil {
		return nic.Owns(address.WithZone(""))
	}
	return slices.ContainsFunc(l.addresses, func(own netip.Prefix) bool { return own.Addr() == address })
}

// source returns the address from which the link would reach another.
func (l *link) source(to netip.Addr) (netip.Addr, bool) {
	is4 := to.Is4()
	if nic := ethernet.Of(l.Port); nic != nil {
		if isAny(to) { // any address of the family will do, as for a group
			to = netip.IPv6LinkLocalAllNodes()
			if is4 {
				to = netip.AddrFrom4([4]byte{224, 0, 0, 1})
			}
		}
		return nic.Source(to)
	}
	i := slices.IndexFunc(l.addresses, func(own netip.Prefix) bool { return own.Addr().Is4() == is4 })
	if i < 0 || l.State != ib.PortActive {
		return netip.Addr{}, false
	}
	return l.addresses[i].Addr(), true
}

// start returns a path that has only its source.
func (l *link) start(from netip.Addr) (path ibcm.Path, err error) {
	nic := ethernet.Of(l.Port)
	if nic == nil {
		path.SGID, path.PKey = l.GID(0), l.PKeys[max(slices.IndexFunc(l.PKeys, ib.PKey.IsFull), 0)]|fullMember
		return path, nil
	}
	path.SGID, path.PKey = ib.GIDFromAddr(from.WithZone("")), ib.DefaultPKey
	var found bool
	path.GIDIndex, found = nic.Find(path.SGID, ib.GIDRoCEv2)
	if !found {
		return path, syscall.ENODEV
	}
	return path, nil
}

const fullMember ib.PKey = 0x8000

// neighbour returns what address resolution learns of a path. ETIMEDOUT means that nobody answers.
func (l *link) neighbour(from, to netip.Addr) (ibcm.Path, error) {
	path, err := l.start(from)
	if err != nil || to.IsMulticast() {
		return path, err
	}
	if nic := ethernet.Of(l.Port); nic != nil {
		path.DGID = ib.GIDFromAddr(to.WithZone(""))
		hop, err := nic.Resolve(path.GIDIndex, path.DGID)
		path.HopLimit = hop.HopLimit
		return path, err
	}
	if l.State != ib.PortActive {
		return path, syscall.ENETUNREACH
	}
	if peer := l.network.owners[to]; peer != nil && peer.State == ib.PortActive && peer.Subnet == l.Subnet {
		for _, key := range l.PKeys {
			if slices.ContainsFunc(peer.PKeys, key.Matches) || peer == l && key.Partition() != 0 {
				path.DGID, path.PKey = peer.GID(0), key|fullMember
				return path, nil
			}
		}
	}
	return path, syscall.ETIMEDOUT
}

// askSA sends a record to the SA, and later puts the answer in it and calls done.
func (l *link) askSA(method mad.Method, record mad.Attribute, fields []string, wait mads.Wait, done func(error)) (err error) {
	if l.State != ib.PortActive || l.SMLID == 0 {
		return syscall.EAGAIN
	}
	if l.sa == nil {
		if l.sa, err = mads.Of(l.Port).Register(mads.Registration{QPN: 1}); err != nil {
			return err
		}
	}
	request := mad.New(mad.ClassSA, method, record, 0)
	(&mad.SAHeader{ComponentMask: record.Layout().Mask(fields...)}).Encode(request[mad.ClassHeaderOffset:])
	l.lastTID++
	request.SetTID(uint64(l.lastTID))
	wait.Done = func(_ mads.Address, answer mad.Message, err error) {
		if err == nil && (answer.Status() != mad.StatusOK || record.Decode(answer.Data()) != nil) {
			err = syscall.EINVAL
		}
		done(err)
	}
	index, _ := ibcm.PKeyIndex(l.Port, ib.DefaultPKey) // Linux too falls back on the first
	return l.sa.Send(mads.Of(l.Port).SA(index), request, wait)
}

func milliseconds(n uint32) time.Duration { return time.Duration(n) * time.Millisecond }
