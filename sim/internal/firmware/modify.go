package firmware

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// anyState starts the transitions to Reset and Error, which the adapter makes from every state.
const anyState = transport.Reset

// required gives the attributes that a transition always sets, as bits of
// opt_param_mask. Any others are set if that mask names them.
var required = map[[2]transport.State]uint64{
	{transport.Reset, transport.Init}: ifc.QpOptparPkeyIndex | ifc.QpOptparPriPort | ifc.QpOptparQKey | ifc.QpOptparRre | ifc.QpOptparRwe | ifc.QpOptparRae,
	{transport.Init, transport.RTR}:   ifc.QpOptparPrimaryAddrPath | ifc.QpOptparRraMax | ifc.QpOptparRnrTimeout,
	{transport.RTR, transport.RTS}:    ifc.QpOptparSraMax | ifc.QpOptparRetryCount | ifc.QpOptparRnrRetry | ifc.QpOptparAckTimeout,
}

var (
	qpRights   = rights{transport.RemoteRead: ifc.Qpc.Rre, transport.RemoteWrite: ifc.Qpc.Rwe, transport.RemoteAtomic: ifc.Qpc.Rae}
	rightMasks = map[uint64]transport.Access{
		ifc.QpOptparRre: transport.RemoteRead, ifc.QpOptparRwe: transport.RemoteWrite, ifc.QpOptparRae: transport.RemoteAtomic,
	}
	stateCodes = map[transport.State]uint64{
		transport.Reset: ifc.QpStateRst, transport.Init: ifc.QpStateInit, transport.RTR: ifc.QpStateRtr,
		transport.RTS: ifc.QpStateRts, transport.SQE: ifc.QpStateSqer, transport.Error: ifc.QpStateErr,
	}
)

// transition returns one of the commands that modify a queue pair. They share a layout.
func transition(from, to transport.State) command {
	return command{needs: initialized, run: func(f *Firmware, in, _ ifc.Struct) error {
		q, err := find(f.qps, in, ifc.Rst2initQpIn.Qpn)
		if err != nil {
			return err
		}
		a := q.Attributes()
		if to != transport.Reset && to != transport.Error {
			if err := f.readAttributes(&a, in, from, to); err != nil {
				return err
			}
		}
		// Linux names the PD again here, and for its queue pair for UMR only here.
		if c := in.At(ifc.Rst2initQpIn.Qpc); to == transport.Init && q.State() == transport.Reset && c.Has(ifc.Qpc.Pd) {
			pd, err := f.findPD(c, ifc.Qpc.Pd)
			if err != nil {
				return err
			}
			q.SetPD(pd)
		}
		if err := q.Modify(from, to, a); err != nil {
			return err
		}
		f.noteManagement(q)
		return nil
	}}
}

func (f *Firmware) readAttributes(a *transport.Attributes, in ifc.Struct, from, to transport.State) error {
	c, mask := in.At(ifc.Rst2initQpIn.Qpc), in.Get(ifc.Rst2initQpIn.OptParamMask)
	if to != transport.Init { // the port is fixed from then on
		mask &^= ifc.QpOptparPriPort
	}
	for mask |= required[[2]transport.State{from, to}]; mask != 0; mask &= mask - 1 {
		if err := f.readAttribute(a, c, mask&-mask); err != nil {
			return err
		}
	}
	switch {
	case to == transport.RTR:
		a.MTU, a.DestQPN, a.RecvPSN = ib.MTU(c.Get(ifc.Qpc.Mtu)), ib.QPN(c.Get(ifc.Qpc.RemoteQpn)), ib.PSN(c.Get(ifc.Qpc.NextRcvPsn))
		if a.MTU.Bytes() == 0 {
			return badParameter("mtu is %d", uint8(a.MTU))
		}
	case from == transport.RTR:
		a.SendPSN = ib.PSN(c.Get(ifc.Qpc.NextSendPsn))
	}
	if max(a.Reads, a.PeerReads) > transport.MaxReads {
		return badParameter("log_sra_max or log_rra_max is past the capabilities")
	}
	return nil
}

func (f *Firmware) readAttribute(a *transport.Attributes, c ifc.Struct, which uint64) error {
	path := c.At(ifc.Qpc.PrimaryAddressPath)
	switch which {
	case ifc.QpOptparRre, ifc.QpOptparRwe, ifc.QpOptparRae:
		a.Access = a.Access&^rightMasks[which] | qpRights.of(c)&rightMasks[which]
	case ifc.QpOptparPkeyIndex:
		a.PKeyIndex = uint16(path.Get(ifc.Ads.PkeyIndex))
	case ifc.QpOptparPriPort:
		a.Port = ib.Port(path.Get(ifc.Ads.VhcaPortNum))
	case ifc.QpOptparQKey:
		a.QKey = ib.QKey(c.Get(ifc.Qpc.QKey))
	case ifc.QpOptparRnrTimeout:
		a.RNRTimer = ib.RNRTimer(c.Get(ifc.Qpc.MinRnrNak))
	case ifc.QpOptparSraMax:
		a.Reads = 1 << c.Get(ifc.Qpc.LogSraMax)
	case ifc.QpOptparRraMax:
		a.PeerReads = 1 << c.Get(ifc.Qpc.LogRraMax)
	case ifc.QpOptparRetryCount:
		a.Retries = uint8(c.Get(ifc.Qpc.RetryCount))
	case ifc.QpOptparRnrRetry:
		a.RNRRetries = uint8(c.Get(ifc.Qpc.RnrRetry))
	case ifc.QpOptparAckTimeout:
		a.Timeout = ib.Timeout(path.Get(ifc.Ads.AckTimeout))
	case ifc.QpOptparPrimaryAddrPath:
		a.Path = transport.Path{
			DLID: ib.LID(path.Get(ifc.Ads.Rlid)), SL: ib.SL(path.Get(ifc.Ads.Sl)), SourceBits: uint8(path.Get(ifc.Ads.Mlid)),
			Rate: hca.StaticRate(path.Number(ifc.Ads.StatRate)), Global: path.Has(ifc.Ads.Grh), DGID: gidAt(path, ifc.Ads.RgidRip),
			SGIDIndex: uint8(path.Get(ifc.Ads.SrcAddrIndex)), HopLimit: uint8(path.Get(ifc.Ads.HopLimit)),
			TrafficClass: uint8(path.Get(ifc.Ads.Tclass)), FlowLabel: path.Number(ifc.Ads.FlowLabel),
		}
		if p := &a.Path; f.adapter.Node.LinkLayer == ib.Ethernet {
			p.Global, p.DLID, p.SourceBits, p.SL = true, 0, 0, ib.SL(path.Get(ifc.Ads.EthPrio))
			p.TrafficClass, p.UDPPort = uint8(path.Get(ifc.Ads.Dscp)<<2|path.Get(ifc.Ads.Ecn)), uint16(path.Get(ifc.Ads.UdpSport))
			copy(p.DMAC[:], path.At(ifc.Ads.Rmac4732))
		}
	case ifc.QpOptparPmState:
		if c.Get(ifc.Qpc.PmState) != ifc.QpPmMigrated {
			return badParameter("path migration is not modelled")
		}
	case ifc.QpOptparCounterSetId, ifc.QpOptparLagTxAff: // there is one set, and one link for each port
	default:
		return badParameter("bit %#x of opt_param_mask is not modelled", which)
	}
	return nil
}

func (f *Firmware) queryQP(in, out ifc.Struct) error {
	q, err := find(f.qps, in, ifc.QueryQpIn.Qpn)
	if err != nil {
		return err
	}
	c, a := out.At(ifc.QueryQpOut.Qpc), q.Attributes()
	c.Fill(ifc.Values{
		ifc.Qpc.State: stateCodes[q.State()], ifc.Qpc.St: q.kind, ifc.Qpc.PmState: ifc.QpPmMigrated,
		ifc.Qpc.Mtu: uint64(a.MTU), ifc.Qpc.RemoteQpn: uint64(a.DestQPN), ifc.Qpc.QKey: uint64(a.QKey),
		ifc.Qpc.NextSendPsn: uint64(a.SendPSN), ifc.Qpc.NextRcvPsn: uint64(a.RecvPSN),
		ifc.Qpc.LogSraMax: log2(int(a.Reads)), ifc.Qpc.LogRraMax: log2(int(a.PeerReads)),
		ifc.Qpc.RetryCount: uint64(a.Retries), ifc.Qpc.RnrRetry: uint64(a.RNRRetries), ifc.Qpc.MinRnrNak: uint64(a.RNRTimer),
	})
	for right, field := range qpRights {
		c.Set(field, bit(a.Access&right != 0))
	}
	path, p := c.At(ifc.Qpc.PrimaryAddressPath), a.Path
	path.Fill(ifc.Values{
		ifc.Ads.PkeyIndex: uint64(a.PKeyIndex), ifc.Ads.VhcaPortNum: uint64(a.Port), ifc.Ads.AckTimeout: uint64(a.Timeout),
		ifc.Ads.Rlid: uint64(p.DLID), ifc.Ads.Sl: uint64(p.SL), ifc.Ads.Mlid: uint64(p.SourceBits), ifc.Ads.StatRate: uint64(hca.StaticRateCode(p.Rate)),
		ifc.Ads.Grh: bit(p.Global), ifc.Ads.SrcAddrIndex: uint64(p.SGIDIndex), ifc.Ads.HopLimit: uint64(p.HopLimit),
		ifc.Ads.Tclass: uint64(p.TrafficClass), ifc.Ads.FlowLabel: uint64(p.FlowLabel),
	})
	copy(path.At(ifc.Ads.RgidRip), p.DGID[:])
	if f.adapter.Node.LinkLayer == ib.Ethernet {
		path.Fill(ifc.Values{
			ifc.Ads.Grh: 0, ifc.Ads.Sl: 0, ifc.Ads.EthPrio: uint64(p.SL), ifc.Ads.UdpSport: uint64(p.UDPPort),
			ifc.Ads.Dscp: uint64(p.TrafficClass >> 2), ifc.Ads.Ecn: uint64(p.TrafficClass),
		})
		copy(path.At(ifc.Ads.Rmac4732), p.DMAC[:])
	}
	return nil
}
