package smconf

import (
	"encoding/binary"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Partition is all that a partitions.conf says about one P_Key.
type Partition struct {
	Name string
	// Key is the P_Key, without the bit for full membership.
	Key ib.PKey
	// SL is the service level of the partition's paths. It counts only with QoS on.
	SL ib.SL
	// Members are in the file's order. Of those that fit a port, the last counts.
	Members []Member
	// Groups are the multicast groups that exist from the start, without MLIDs.
	Groups []mad.MCMemberRecord
}

// Member is one port, or a class of ports. The zero value makes every port a limited member.
type Member struct {
	Port ib.GUID     // unless zero, only this port
	Type ib.NodeType // unless zero, only the ports of such nodes
	Self bool        // only the subnet manager's port

	Full bool
	// First puts the key at index 0 of the port's table.
	First bool
}

// DefaultPartition is what a subnet with no partitions.conf has: every port is a
// full member of 0x7fff, which has IPoIB's broadcast group.
func DefaultPartition() Partition {
	return Partition{
		Name: "Default", Key: ib.DefaultPKey.Partition(), Members: []Member{{Full: true}},
		Groups: []mad.MCMemberRecord{usualGroup().record(broadcastMGID, ib.DefaultPKey, linkLocal)},
	}
}

func checkPartitions(partitions []Partition) error {
	for _, p := range partitions {
		switch {
		case p.Key.Partition() == 0:
			return fmt.Errorf("partition %v: a P_Key's low 15 bits cannot be zero", p.Key)
		case p.SL > ib.MaxSL:
			return fmt.Errorf("partition %v: SL %d is above %d", p.Key, p.SL, ib.MaxSL)
		}
	}
	return nil
}

const (
	fullMember ib.PKey = 0x8000
	ipoibQKey  ib.QKey = 0xb1b
	linkLocal          = 2
)

// broadcastMGID is IPoIB's broadcast address, less its P_Key.
var broadcastMGID = ib.GID{0xff, 0x12, 0x40, 0x1b, 12: 0xff, 0xff, 0xff, 0xff}

// isIP reports whether an MGID has the signature of IPv4 or IPv6. Its next two bytes are then a P_Key.
func isIP(mgid ib.GID) bool { return (mgid[2] == 0x40 || mgid[2] == 0x60) && mgid[3] == 0x1b }

// group is the flags of a multicast group.
type group struct {
	mad.MCMemberRecord
	scopes uint16 // a bit for each
}

func usualGroup() group {
	return group{MCMemberRecord: mad.MCMemberRecord{
		MTUSelector: mad.Exactly, MTU: ib.MTU2048, RateSelector: mad.Exactly, Rate: ib.RateFor(10),
		PacketLifeSelector: mad.Exactly, PacketLife: 18,
	}}
}

// record follows osm_prtn_add_mcgroup in OpenSM.
func (g group) record(mgid ib.GID, key ib.PKey, scope uint8) mad.MCMemberRecord {
	r := g.MCMemberRecord
	r.MGID, r.PKey, r.Scope = mgid, key|fullMember, scope
	r.MGID[1] = mgid[1]&0xf0 | scope
	if scope != linkLocal {
		r.HopLimit = 255
	}
	if isIP(mgid) {
		binary.BigEndian.PutUint16(r.MGID[4:], uint16(r.PKey))
		if r.QKey == 0 {
			r.QKey = ipoibQKey
		}
	}
	return r
}
