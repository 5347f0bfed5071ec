package mlx5ib

import (
	"math"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/agents"
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (d driver) attributes() abi.QueryDeviceResp {
	const maxSGEs = 30
	const atomicAmongAdapters = 1 // IB_ATOMIC_HCA
	profile, firmware := d.Profile, d.Node.Firmware
	a := abi.QueryDeviceResp{
		FWVer:        uint64(firmware.Major)<<32 | uint64(firmware.Minor)<<16 | uint64(firmware.Patch),
		VendorID:     vendorID,
		VendorPartID: partID,
		DeviceCapFlags: abi.DeviceBadPKeyCntr | abi.DeviceBadQKeyCntr | abi.DeviceChangePhyPort | abi.DevicePortActiveEvent |
			abi.DeviceSysImageGUID | abi.DeviceRCRNRNakGen | abi.DeviceMemWindow | abi.DeviceMemMgtExtensions | abi.DeviceMemWindowType2b |
			abi.DeviceXRC,
		MaxMRSize:   math.MaxUint64,
		PageSizeCap: math.MaxUint64 &^ (memory.PageSize - 1),

		MaxQP: uint32(profile.MaxQPs), MaxQPWR: hca.MaxQueueDepth, MaxSGE: maxSGEs, MaxSGERd: maxSGEs,
		MaxCQ: uint32(profile.MaxCQs), MaxCQE: uint32(profile.MaxCQEs),
		MaxMR: uint32(profile.MaxKeys), MaxMW: uint32(profile.MaxKeys), MaxPD: hca.MaxPDs, MaxAH: math.MaxInt32,
		MaxSRQ: hca.MaxSRQs, MaxSRQWR: hca.MaxQueueDepth - 1, MaxSRQSGE: hca.MaxRecvWQESize/hca.SegmentSize - 1,

		MaxQPRdAtom: transport.MaxReads, MaxQPInitRdAtom: transport.MaxReads, MaxResRdAtom: transport.MaxReads * uint32(profile.MaxQPs),
		AtomicCap: atomicAmongAdapters,

		MaxMcastGrp: hca.MaxGroups, MaxMcastQPAttach: hca.MaxQPsPerGroup, MaxTotalMcastQPAttach: hca.MaxGroups * hca.MaxQPsPerGroup,

		MaxPKeys: uint16(len(d.Ports[0].PKeys)), LocalCAAckDelay: 16, PhysPortCnt: uint8(len(d.Ports)),
	}
	if profile.NoAtomics {
		a.AtomicCap = 0
	}
	a.NodeGUID.Set(uint64(d.NodeGUID()))
	a.SysImageGUID.Set(uint64(d.Node.SystemGUID))
	return a
}

// QueryDevice follows mlx5_ib_query_device.
func (d driver) QueryDevice(c *kernel.Command) abi.ExQueryDeviceResp {
	const driverHeaderSize = 8 // comp_mask and response_length
	c.Require(c.DriverOut.Length == 0 || c.DriverOut.Length >= driverHeaderSize, syscall.EINVAL)
	c.Require(c.IsZero(c.DriverIn), syscall.EINVAL)
	// No offload is offered, so the driver's part is all zeros.
	private := mlx5abi.QueryDeviceResp{ResponseLength: uint32(min(c.DriverOut.Length, abi.Size[mlx5abi.QueryDeviceResp]()))}
	c.WriteCut(c.DriverOut, abi.Bytes(&private))

	base := d.attributes()
	return abi.ExQueryDeviceResp{
		Base:             base,
		TimestampMask:    math.MaxInt64,
		HCACoreClock:     hca.ClockKHz,
		DeviceCapFlagsEx: uint64(base.DeviceCapFlags),
	}
}

// QueryPort follows mlx5_ib_query_port.
func (driver) QueryPort(p *fabric.Port) kernel.PortAttributes {
	const eightVLs = 4 // PortInfo's code
	a := abi.QueryPortResp{
		State: uint8(p.State), PhysState: uint8(p.Phys), LinkLayer: uint8(p.Node.LinkLayer), PortCapFlags: p.Capabilities,
		MaxMTU: uint8(fabric.MaxMTU), ActiveMTU: uint8(p.MTU), MaxMsgSz: transport.MaxMessage, MaxVLNum: eightVLs,
		ActiveWidth: uint8(p.Width), ActiveSpeed: uint8(min(p.Speed, ib.NDR)),
		LID: uint16(p.LID), LMC: p.LMC, SMLID: uint16(p.SMLID), SMSL: uint8(p.SMSL), SubnetTimeout: uint8(p.SubnetTimeout),
		GIDTblLen: uint32(len(p.GUIDs)), PKeyTblLen: uint16(len(p.PKeys)),
		BadPKeyCntr: uint32(p.PKeyViolations), QKeyViolCntr: uint32(p.QKeyViolations),
	}
	onEthernet := p.Node.LinkLayer == ib.Ethernet
	if onEthernet {
		a.MaxVLNum, a.GIDTblLen = 0, ethernet.TableSize
	}
	if onEthernet && p.Phys != ib.PhysLinkUp { // no carrier
		a.PhysState = uint8(ib.PhysDisabled)
	}
	if onEthernet || p.NeedsGRH {
		a.Flags = abi.QPFGRHRequired
	}
	attributes := kernel.PortAttributes{QueryPortResp: a, Speed: uint32(p.Speed)}
	if !onEthernet {
		attributes.Capabilities2 = uint16(agents.Capabilities2)
	}
	return attributes
}
