package firmware

import (
	"math/bits"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	maxEQs       = 64
	logMaxEQSize = 22
	maxXRCDs     = 1 << 16
)

// log2 rounds down.
func log2(n int) uint64 { return uint64(bits.Len(uint(max(n, 1))) - 1) }

func bit(on bool) uint64 {
	if on {
		return 1
	}
	return 0
}

// general returns the general capabilities. Those left out are not modelled.
// Without ib_virt and vport_counters, Linux reads the ports through MAD_IFC.
func (f *Firmware) general(logMaxQP uint64) ifc.Values {
	p := &f.adapter.Profile
	const ackDelay, everyRate, noFence = 16, 0xffff, ifc.CapUmrFenceNone
	portType := uint64(ifc.CapPortTypeIb)
	if f.adapter.Node.LinkLayer == ib.Ethernet {
		portType = ifc.CapPortTypeEth
	}
	return ifc.Values{
		ifc.CmdHcaCap.PortType: portType, ifc.CmdHcaCap.NumPorts: uint64(len(f.adapter.Ports)),
		ifc.CmdHcaCap.PkeyTableSize: 0, ifc.CmdHcaCap.GidTableSize: 0, // the smallest: 128 P_Keys and 8 GIDs
		ifc.CmdHcaCap.LocalCaAckDelay: ackDelay, ifc.CmdHcaCap.StatRateSupport: everyRate,
		ifc.CmdHcaCap.Pkv: 1, ifc.CmdHcaCap.Qkv: 1,
		ifc.CmdHcaCap.DeviceFrequencyKhz: hca.ClockKHz, ifc.CmdHcaCap.DeviceFrequencyMhz: hca.ClockKHz / 1000,

		ifc.CmdHcaCap.Rc: 1, ifc.CmdHcaCap.Uc: 1, ifc.CmdHcaCap.Ud: 1, ifc.CmdHcaCap.Xrc: 1, ifc.CmdHcaCap.Atomic: bit(!p.NoAtomics),
		ifc.CmdHcaCap.LogMaxQp: logMaxQP, ifc.CmdHcaCap.LogMaxQpSz: log2(hca.MaxQueueDepth),
		ifc.CmdHcaCap.MaxWqeSzSq: hca.MaxSendWQESize, ifc.CmdHcaCap.MaxWqeSzRq: hca.MaxRecvWQESize,
		ifc.CmdHcaCap.LogMaxRaReqQp: log2(transport.MaxReads), ifc.CmdHcaCap.LogMaxRaResQp: log2(transport.MaxReads),
		ifc.CmdHcaCap.LogMaxMsg: log2(transport.MaxMessage), ifc.CmdHcaCap.SctrDataCqe: 1, ifc.CmdHcaCap.CompactAddressVector: 1,
		ifc.CmdHcaCap.LogMaxMcg: log2(hca.MaxGroups), ifc.CmdHcaCap.MaxQpMcg: hca.MaxQPsPerGroup, ifc.CmdHcaCap.BlockLbMc: 1,

		ifc.CmdHcaCap.LogMaxSrq: log2(hca.MaxSRQs), ifc.CmdHcaCap.LogMaxRmp: log2(hca.MaxSRQs), ifc.CmdHcaCap.LogMaxSrqSz: log2(hca.MaxQueueDepth),
		ifc.CmdHcaCap.LogMaxCq: log2(p.MaxCQs), ifc.CmdHcaCap.LogMaxCqSz: f.logMaxCQSize(),
		ifc.CmdHcaCap.CqeVersion: uint64(p.CQEVersion), ifc.CmdHcaCap.CqResize: 1, ifc.CmdHcaCap.CqOi: 1,
		ifc.CmdHcaCap.LogMaxEq: log2(maxEQs), ifc.CmdHcaCap.LogMaxEqSz: logMaxEQSize,

		ifc.CmdHcaCap.LogMaxPd: log2(hca.MaxPDs), ifc.CmdHcaCap.LogMaxXrcd: log2(maxXRCDs),
		ifc.CmdHcaCap.LogMaxMkey: log2(p.MaxKeys), ifc.CmdHcaCap.LogMaxMrwSz: 64, ifc.CmdHcaCap.LogPgSz: pageShift,
		ifc.CmdHcaCap.LogMaxKlmListSize: log2(hca.MaxIndirectEntries), ifc.CmdHcaCap.MaxIndirection: 1, ifc.CmdHcaCap.Imaicl: 1,
		ifc.CmdHcaCap.UmrExtendedTranslationOffset: 1, ifc.CmdHcaCap.UmrPtrRlky: 1, ifc.CmdHcaCap.UmrFence: noFence,
		ifc.CmdHcaCap.FixedBufferSize: 1, ifc.CmdHcaCap.LogMaxUctx: log2(maxUsers), ifc.CmdHcaCap.LogMaxUmem: log2(maxUMEMs),

		// Linux registers a dma-buf only on a card that has paging. No transport is offered it, so no page ever faults.
		ifc.CmdHcaCap.Pg: 1,

		// Without bf the drivers ring with one store, but they still place the registers by this size.
		ifc.CmdHcaCap.LogBfRegSize: log2(hca.RegisterSize), ifc.CmdHcaCap.UarSz: log2(hca.MaxUARs * uarSize >> 20),

		ifc.CmdHcaCap.MaxQpCnt: uint64(len(f.adapter.Ports)), ifc.CmdHcaCap.OutOfSeqCnt: 1, ifc.CmdHcaCap.RetransmissionQCounters: 1, ifc.CmdHcaCap.EnhancedErrorQCounters: 1,
	}
}

func (f *Firmware) logMaxCQSize() uint64 { return log2(f.adapter.Profile.MaxCQEs + 1) }

func (f *Firmware) queryCapabilities(in, out ifc.Struct) error {
	mode, page := in.Get(ifc.QueryHcaCapIn.OpMod), out.At(ifc.QueryHcaCapOut.Capability)
	switch kind, current := mode>>1, mode&1 != 0; {
	case kind == ifc.CapGeneral && current:
		page.Fill(f.general(f.logMaxQP))
	case kind == ifc.CapGeneral:
		page.Fill(f.general(log2(f.adapter.Profile.MaxQPs)))
	case kind == ifc.CapAtomic:
		const eightBytes = 1 << 3
		page.Fill(ifc.Values{
			ifc.AtomicCaps.AtomicOperations: ifc.AtomicOpsCmpSwap | ifc.AtomicOpsFetchAdd, ifc.AtomicCaps.AtomicSizeQp: eightBytes,
			ifc.AtomicCaps.AtomicReq8bEndiannessMode: hostByteOrder, ifc.AtomicCaps.SupportedAtomicReq8bEndiannessMode1: 1,
		})
	case kind < ifc.CapNum: // each bit that stays clear says that a feature is absent
	default:
		return badParameter("there are no capabilities of type %#x", kind)
	}
	return nil
}

// hostByteOrder is the mode in which atomics work on the host's own numbers.
const hostByteOrder = 1

func (f *Firmware) setCapabilities(in, _ ifc.Struct) error {
	page := in.At(ifc.SetHcaCapIn.Capability)
	switch kind := in.Get(ifc.SetHcaCapIn.OpMod) >> 1; {
	case f.initialized:
		return refuse(ifc.CmdStatBadSysStateErr, "the adapter is running")
	case kind == ifc.CapAtomic && page.Get(ifc.AtomicCaps.AtomicReq8bEndiannessMode) == hostByteOrder:
	case kind != ifc.CapGeneral:
		return badParameter("these capabilities of type %#x are not modelled", kind)
	case page.Get(ifc.CmdHcaCap.LogMaxQp) > log2(f.adapter.Profile.MaxQPs), page.Has(ifc.CmdHcaCap.PkeyTableSize), page.Has(ifc.CmdHcaCap.LogUarPageSz):
		return badParameter("log_max_qp, pkey_table_size or log_uar_page_sz is too large")
	default:
		f.logMaxQP = page.Get(ifc.CmdHcaCap.LogMaxQp)
	}
	return nil
}
