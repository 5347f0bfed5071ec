package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// A UMR WQE changes a key. After the control segment come mlx5_wqe_umr_ctrl_seg,
// mlx5_wqe_mkey_context_seg and, to bind, one mlx5_wqe_umr_klm_seg.
const (
	umrFlags      = 16
	umrOctowords  = 20
	umrMask       = 24
	umrContext    = 64
	umrFree       = umrContext + 0
	umrAccess     = umrContext + 2
	umrQPNAndTag  = umrContext + 4
	umrTag        = umrContext + 7
	umrStart      = umrContext + 16
	umrLength     = umrContext + 24
	umrTranslated = umrContext + 64

	umrFlagInline     = 1 << 7
	umrFlagCheckBound = 1 << 6
	umrFlagCheckFree  = 1 << 5
	umrFlagCheckQPN   = 1 << 3

	umrMaskLength = 1 << 0
	umrMaskStart  = 1 << 6
	umrMaskTag    = 1 << 13
	umrMaskQPN    = 1 << 14
	umrMaskFree   = 1 << 29

	contextFree = 1 << 6
)

var umrRights = [...]struct {
	mask  uint64
	flag  uint8
	right transport.Access
}{
	{1 << 18, 1 << 3, transport.LocalWrite},
	{1 << 19, 1 << 4, transport.RemoteRead},
	{1 << 20, 1 << 5, transport.RemoteWrite},
	{1 << 21, 1 << 6, transport.RemoteAtomic},
}

// parseUMR keeps a UMR WQE until its turn comes.
func (q *QP) parseUMR(r *transport.Request, wqe []byte) {
	need := umrTranslated
	if len(wqe) >= need && be.Uint16(wqe[umrOctowords:]) > 0 {
		need += SegmentSize
	}
	switch {
	case len(wqe) < need:
		q.malformed(r, "size", uint64(len(wqe)), uint64(need))
	case wqe[umrFlags]&umrFlagInline == 0 && !q.config.Privileged:
		q.malformed(r, "UMR flags", uint64(wqe[umrFlags]), umrFlagInline)
	default:
		r.WQE = append(r.WQE[:0], wqe...)
	}
}

// Execute implements [transport.Card].
func (q *QP) Execute(r *transport.Request) transport.Status {
	if r.Opcode == opNOP {
		return transport.Success
	}
	value := be.Uint32(r.WQE[ctrlImmediate:])
	k, cause := q.findKey(q.config.PD, value)
	if cause == incident.OtherPD && q.config.Role == Registration {
		k, cause = q.adapter.Key(value), 0
	}
	var changed Key
	if cause == 0 {
		changed, cause = q.changeKey(*k, r.WQE)
	}
	if cause == 0 && k.list != nil {
		cause = q.changeList(&changed, r.WQE)
	}
	if cause != 0 {
		q.Report(incident.Incident{
			Cause: cause, QPN: q.Number, Field: "window", Key: value, Address: changed.target.Address, Length: uint64(changed.target.Length),
		})
		return transport.BindFailed
	}
	*k = changed
	return transport.Success
}

// changeKey returns k as a UMR WQE would leave it, and why it may not.
func (q *QP) changeKey(k Key, wqe []byte) (Key, incident.Cause) {
	switch flags := wqe[umrFlags]; {
	case !k.window && (k.list == nil || !k.list.indirect && !q.config.Privileged):
		return k, incident.NotAWindow
	case flags&umrFlagCheckFree != 0 && !k.free:
		return k, incident.WindowInUse
	case flags&umrFlagCheckBound != 0 && k.list != nil && k.free:
		return k, incident.UnboundWindow
	case flags&umrFlagCheckQPN != 0 && !k.peerInvalidates && k.list == nil: // mlx5dv's indirect keys can be invalidated
		return k, incident.NotAWindow
	case flags&umrFlagCheckQPN != 0 && k.qpn != anyQP && k.qpn != q.Number:
		return k, incident.OtherQP
	}

	mask := be.Uint64(wqe[umrMask:])
	if mask&umrMaskFree != 0 {
		k.free = wqe[umrFree]&contextFree != 0
	}
	if mask&umrMaskTag != 0 {
		k.tag = wqe[umrTag]
	}
	if mask&umrMaskQPN != 0 {
		k.qpn = ib.QPN(be.Uint32(wqe[umrQPNAndTag:]) >> 8)
	}
	if mask&umrMaskStart != 0 {
		k.Start = be.Uint64(wqe[umrStart:])
	}
	if mask&umrMaskLength != 0 {
		k.Length = be.Uint64(wqe[umrLength:])
	}
	for _, r := range umrRights {
		if mask&r.mask == 0 {
			continue
		}
		k.Access &^= r.right
		if wqe[umrAccess]&r.flag != 0 {
			k.Access |= r.right
		}
	}
	if be.Uint16(wqe[umrOctowords:]) > 0 {
		k.target = parseSegment(wqe[umrTranslated:])
	}
	// The adapter does not look at the region now: neither its range nor its
	// rights (google/rdma-unit-test, introspection_mlx5.h). Each access does.
	return k, 0
}
