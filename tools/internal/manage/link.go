package manage

import (
	"context"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// LinkSpeed returns the speed of port out of a node, whose PortInfo is info.
// Where that says QDR, it asks whether the link runs at FDR10.
func LinkSpeed(ctx context.Context, local *umad.Port, at umad.Target, node *mad.NodeInfo, out ib.Port, info *mad.PortInfo) ib.Speed {
	var vendor mad.MellanoxPortInfo
	if info.Speed() == ib.QDR && node.VendorID == mad.VendorMellanox && local.Get(ctx, at, &vendor, uint32(out)) == nil && vendor.IsFDR10() {
		return ib.FDR10
	}
	return info.Speed()
}
