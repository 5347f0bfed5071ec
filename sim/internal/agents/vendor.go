package agents

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// vendor answers Mellanox's own class, as far as vendstat -N needs it.
func (r *request) vendor(id mad.AttributeID) mad.Status {
	n := r.end.Node
	var answer mad.Attribute
	switch {
	case r.set || n.VendorID != vendorMellanox:
		return mad.StatusUnsupportedAttribute
	case id == mad.AttrClassPortInfo:
		answer = &mad.ClassPortInfo{BaseVersion: 1, ClassVersion: 1, ResponseTime: responseTime}
	case id == mad.AttrMellanoxGeneralInfo:
		info := &mad.MellanoxGeneralInfo{
			Revision: revision, DeviceID: n.DeviceID,
			ExtendedMajor: uint32(n.Firmware.Major), ExtendedMinor: uint32(n.Firmware.Minor), ExtendedSubMinor: uint32(n.Firmware.Patch),
		}
		copy(info.PSID[:], fabric.BoardID)
		answer = info
	default:
		return mad.StatusUnsupportedAttribute
	}
	clear(r.data)
	answer.Encode(r.data)
	return mad.StatusOK
}
