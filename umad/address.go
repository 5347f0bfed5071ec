package umad

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Address is where an [Agent] sends a MAD. The one that comes with a received
// MAD leads back to its sender.
type Address struct {
	LID       ib.LID // zero for a directed route, and on RoCE
	QPN       ib.QPN // zero is the class's own
	SL        ib.SL
	PathBits  uint8 // the low bits of the local LID
	PKeyIndex uint16

	// Unless GID is zero the MAD gets a GRH, which RoCE and virtual functions need.
	GID          ib.GID
	GIDIndex     uint8 // of the local GID
	HopLimit     uint8 // zero is 255
	TrafficClass uint8
	FlowLabel    uint32
}

func (a Address) String() string {
	if a.LID == 0 && !a.GID.IsZero() {
		return fmt.Sprint("GID ", a.GID)
	}
	return fmt.Sprint("LID ", a.LID)
}

func (a Address) header(class mad.Class) abi.MADHdr {
	h := abi.MADHdr{SL: byte(a.SL), PathBits: a.PathBits, PKeyIndex: a.PKeyIndex}
	h.QPN.Set(uint32(cmp.Or(a.QPN, class.QPN())))
	h.LID.Set(uint16(a.LID))
	if class == mad.ClassDirected && a.LID == 0 {
		h.LID.Set(uint16(ib.PermissiveLID))
	}
	if !class.IsSubnet() {
		h.QKey.Set(uint32(ib.GSIQKey)) // IB_QP1_QKEY in Linux
	}
	if !a.GID.IsZero() {
		h.GRHPresent, h.GID, h.GIDIndex = 1, a.GID, a.GIDIndex
		h.HopLimit, h.TrafficClass = cmp.Or(a.HopLimit, 255), a.TrafficClass
		h.FlowLabel.Set(a.FlowLabel)
	}
	return h
}

func addressOf(h *abi.MADHdr) Address {
	a := Address{LID: ib.LID(h.LID.Get()), QPN: ib.QPN(h.QPN.Get()), SL: ib.SL(h.SL), PathBits: h.PathBits, PKeyIndex: h.PKeyIndex}
	if h.GRHPresent != 0 {
		a.GID, a.GIDIndex, a.HopLimit = h.GID, h.GIDIndex, h.HopLimit
		a.TrafficClass, a.FlowLabel = h.TrafficClass, h.FlowLabel.Get()
	}
	return a
}

// Target is the node that a [Port] asks: the owner of LID or, if that is zero,
// the end of Route. The zero value is the local port.
type Target struct {
	LID   ib.LID
	Route mad.Route
}

// ParseTarget reads a LID such as 12 or 0xc, or a directed route such as 0,1,7.
// A lone 0 is the local port.
func ParseTarget(s string) (Target, error) {
	if strings.Contains(s, ",") {
		route, err := mad.ParseRoute(s)
		return Target{Route: route}, err
	}
	lid, err := ib.ParseLID(s)
	if err != nil || lid > ib.MaxUnicastLID {
		return Target{}, fmt.Errorf("%q is neither a LID from 1 to %d nor a directed route such as 0,1,7", s, ib.MaxUnicastLID)
	}
	return Target{LID: lid}, nil
}

func (t Target) String() string {
	if t.LID == 0 {
		return fmt.Sprint("route ", t.Route)
	}
	return fmt.Sprint("LID ", t.LID)
}
