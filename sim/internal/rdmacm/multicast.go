package rdmacm

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/ibcm"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var joinWait = mads.Wait{Timeout: time.Second, Retries: 2}

// member is an id's membership of a multicast group.
type member struct {
	id       *id
	number   uint32
	uid      uint64
	reported uint32
	record   mad.MCMemberRecord
	joined   clock.Event // on RoCE, where nobody is asked
}

func (i *id) join(group netip.Addr, uid uint64, how mad.JoinState) (*member, error) {
	if !i.datagram || i.state != bound && i.state != addressResolved {
		return nil, syscall.EINVAL
	}
	m := &member{id: i, uid: uid, record: mad.MCMemberRecord{PortGID: i.path.SGID, QKey: i.qkey(), PKey: i.path.PKey, JoinState: how}}
	var err error
	if i.Node.LinkLayer == ib.Ethernet {
		err = m.joinRoCE(group)
	} else {
		err = m.joinInfiniBand(group)
	}
	if err != nil {
		return nil, err
	}
	m.number = i.stack.nextNumber()
	i.members, i.stack.members[m.number] = append(i.members, m), m
	return m, nil
}

func (m *member) joinRoCE(group netip.Addr) error {
	const notSupported = syscall.Errno(524) // the kernel's own ENOTSUPP, which leaks out here
	switch {
	case group.IsUnspecified():
		return syscall.EINVAL
	case group.Is6():
		return notSupported
	}
	m.record.MGID, m.record.HopLimit = ib.GIDFromAddr(group), 64
	m.joined.Fire = func() { m.report(nil) }
	m.id.stack.clock.After(&m.joined, workDelay)
	return nil
}

func (m *member) joinInfiniBand(group netip.Addr) error {
	l := m.id.link
	m.record.MGID = m.id.mgid(group)
	answer := m.record
	fields := []string{"MGID", "PortGID", "PKey", "JoinState", "QKey", "SL", "FlowLabel", "TrafficClass"}
	err := l.askSA(mad.Set, &answer, fields, joinWait, func(err error) {
		wanted := slices.Contains(l.members, m)
		if err == nil {
			answer.PortGID, answer.JoinState = m.record.PortGID, m.record.JoinState
			m.record = answer
		}
		switch {
		case wanted && err != nil:
			l.members = without(l.members, m)
			m.report(err)
		case wanted:
			m.report(nil)
		case err == nil:
			l.release(m)
		}
	})
	if err == nil {
		l.members = append(l.members, m)
	}
	return err
}

// mgid maps an IP group to InfiniBand's, as IPoIB does (RFC 4391, 4), but under rdma_cm's own signature.
func (i *id) mgid(group netip.Addr) ib.GID {
	gid := ib.GID(group.As16())
	switch {
	case isAny(group):
		return ib.GID{} // the SA picks one
	case group.Is4():
		gid = ib.GID{2: 0x40, 12: gid[12] & 0x0f, 13: gid[13], 14: gid[14], 15: gid[15]}
	case binary.BigEndian.Uint32(gid[:])&0xfff0ffff == 0xff10a01b:
		return gid // one that the SA picked
	default:
		gid[2] = 0x60
	}
	gid[0], gid[1], gid[3] = 0xff, 0x12, 0x1b
	if i.space == abi.CMPortSpaceUDP {
		gid[3] = 0x01
	}
	binary.BigEndian.PutUint16(gid[4:], uint16(i.path.PKey))
	return gid
}

func (m *member) report(err error) {
	i, r := m.id, &m.record
	e := &event{member: m, CMEventResp: abi.CMEventResp{Event: abi.CMEventMulticastError, Status: status(err)}}
	if err == nil {
		to := mads.Address{
			LID: r.MLID, SL: r.SL, Global: true, GID: r.MGID, GIDIndex: i.path.GIDIndex,
			HopLimit: r.HopLimit, TrafficClass: r.TrafficClass, FlowLabel: r.FlowLabel,
		}
		e.Event = abi.CMEventMulticastJoin
		*e.UD() = abi.CMUDParam{QPNum: uint32(ib.MulticastQPN), QKey: uint32(r.QKey), AHAttr: ibcm.AHAttr(to, i.Number, r.Rate)}
	}
	i.queue(e)
}

func (m *member) leave() {
	i, l := m.id, m.id.link
	i.stack.clock.Cancel(&m.joined)
	i.members = without(i.members, m)
	delete(i.stack.members, m.number)
	i.file.withdraw(func(e *event) bool { return e.member == m })
	if slices.Contains(l.members, m) {
		l.members = without(l.members, m)
		if m.record.MLID != 0 { // else the join is under way, and undoes itself
			l.release(m)
		}
	}
}

// release takes the port out of a group once its last member of that kind has left.
func (l *link) release(m *member) {
	if !slices.ContainsFunc(l.members, func(other *member) bool {
		return other.record.MGID == m.record.MGID && other.record.JoinState == m.record.JoinState
	}) {
		record := m.record
		_ = l.askSA(mad.Delete, &record, []string{"MGID", "PortGID", "JoinState"}, joinWait, func(error) {}) // a port that is down is in no group
	}
}

// changed ends every membership if the SA may have forgotten them.
func (l *link) changed(change fabric.Change) {
	if change&(fabric.LeftActive|fabric.LIDChanged|fabric.SMChanged|fabric.Reregister) == 0 {
		return
	}
	lost := l.members
	l.members = nil
	for _, m := range lost {
		m.report(syscall.ENETRESET)
	}
}
