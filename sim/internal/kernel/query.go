package kernel

import (
	"math"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Every adapter calls itself a ConnectX-6, whatever its node tells the subnet manager.
const (
	vendorID = 0x02c9
	partID   = 4123

	firmwareMajor, firmwareMinor, firmwarePatch = 20, 39, 1002

	maxSGEs = 30
)

func (d *Device) attributes() abi.QueryDeviceResp {
	const atomicAmongAdapters = 1 // IB_ATOMIC_HCA
	profile := d.Adapter.Profile
	a := abi.QueryDeviceResp{
		FWVer:        firmwareMajor<<32 | firmwareMinor<<16 | firmwarePatch,
		VendorID:     vendorID,
		VendorPartID: partID,
		DeviceCapFlags: abi.DeviceBadPKeyCntr | abi.DeviceBadQKeyCntr | abi.DeviceChangePhyPort | abi.DevicePortActiveEvent |
			abi.DeviceSysImageGUID | abi.DeviceRCRNRNakGen | abi.DeviceMemWindow | abi.DeviceMemMgtExtensions | abi.DeviceMemWindowType2b,
		MaxMRSize:   math.MaxUint64,
		PageSizeCap: math.MaxUint64 &^ (memory.PageSize - 1),

		MaxQP: uint32(profile.MaxQPs), MaxQPWR: hca.MaxQueueDepth, MaxSGE: maxSGEs, MaxSGERd: maxSGEs,
		MaxCQ: uint32(profile.MaxCQs), MaxCQE: uint32(profile.MaxCQEs),
		MaxMR: uint32(profile.MaxKeys), MaxMW: uint32(profile.MaxKeys), MaxPD: hca.MaxPDs, MaxAH: math.MaxInt32,
		MaxSRQ: hca.MaxSRQs, MaxSRQWR: hca.MaxQueueDepth - 1, MaxSRQSGE: hca.MaxRecvWQESize/hca.SegmentSize - 1,

		MaxQPRdAtom: transport.MaxReads, MaxQPInitRdAtom: transport.MaxReads, MaxResRdAtom: transport.MaxReads * uint32(profile.MaxQPs),
		AtomicCap: atomicAmongAdapters,

		MaxMcastGrp: hca.MaxGroups, MaxMcastQPAttach: hca.MaxQPsPerGroup, MaxTotalMcastQPAttach: hca.MaxGroups * hca.MaxQPsPerGroup,

		MaxPKeys: uint16(len(d.Adapter.Ports[0].PKeys)), LocalCAAckDelay: 16, PhysPortCnt: uint8(len(d.Adapter.Ports)),
	}
	if profile.NoAtomics {
		a.AtomicCap = 0
	}
	a.NodeGUID.Set(uint64(d.Adapter.NodeGUID()))
	a.SysImageGUID.Set(uint64(d.Adapter.Node.SystemGUID))
	return a
}

func queryDevice(c *command) {
	request[abi.QueryDevice](c)
	respond(c, c.file.device.attributes())
}

func queryDeviceExtended(c *command) {
	const driverHeaderSize = 8 // comp_mask and response_length
	c.require(request[abi.ExQueryDevice](c) == abi.ExQueryDevice{}, syscall.EINVAL)
	c.require(c.driverOut.length == 0 || c.driverOut.length >= driverHeaderSize, syscall.EINVAL)
	c.require(c.isZero(c.driverIn), syscall.EINVAL)
	// No offload is offered, so the driver's part is all zeros.
	private := mlx5abi.QueryDeviceResp{ResponseLength: uint32(min(c.driverOut.length, abi.Size[mlx5abi.QueryDeviceResp]()))}
	c.writeCut(c.driverOut, abi.Bytes(&private))

	base := c.file.device.attributes()
	respond(c, abi.ExQueryDeviceResp{
		Base:             base,
		ResponseLength:   uint32(min(c.coreOut.length, abi.Size[abi.ExQueryDeviceResp]())),
		TimestampMask:    math.MaxInt64,
		HCACoreClock:     hca.ClockKHz,
		DeviceCapFlagsEx: uint64(base.DeviceCapFlags),
	})
}

func portAttributes(p *hca.Port) abi.QueryPortResp {
	const eightVLs = 4 // PortInfo's code
	a := abi.QueryPortResp{
		State: uint8(p.State), PhysState: uint8(physState(p)), LinkLayer: uint8(p.LinkLayer()), PortCapFlags: p.Capabilities,
		MaxMTU: uint8(fabric.MaxMTU), ActiveMTU: uint8(p.MTU), MaxMsgSz: transport.MaxMessage, MaxVLNum: eightVLs,
		ActiveWidth: uint8(p.Width), ActiveSpeed: uint8(min(p.Speed, ib.NDR)),
		LID: uint16(p.LID), LMC: p.LMC, SMLID: uint16(p.SMLID), SMSL: uint8(p.SMSL), SubnetTimeout: uint8(p.SubnetTimeout),
		GIDTblLen: uint32(gidTableLength(p)), PKeyTblLen: uint16(len(p.PKeys)),
		BadPKeyCntr: uint32(p.PKeyViolations), QKeyViolCntr: uint32(p.QKeyViolations),
	}
	if p.Ethernet != nil {
		a.MaxVLNum = 0
	}
	if needsGRH(p) {
		a.Flags = abi.QPFGRHRequired
	}
	return a
}

func needsGRH(p *hca.Port) bool { return p.LinkLayer() == ib.Ethernet || p.NeedsGRH }

// physState calls an Ethernet port with no carrier disabled, as mlx5_ib does.
func physState(p *hca.Port) ib.PhysState {
	if p.Ethernet != nil && p.Phys != ib.PhysLinkUp {
		return ib.PhysDisabled
	}
	return p.Phys
}

func queryPort(c *command) {
	// Linux 6.7 gave the last four reserved bytes to speeds above NDR.
	type response struct {
		abi.QueryPortResp
		_     [4]byte // port_cap_flags2, and padding
		speed uint32
	}
	c.needContext()
	if p := c.port(input[uint64](c, abi.AttrQueryPortPortNum)); p != nil {
		output(c, abi.AttrQueryPortResp, response{QueryPortResp: portAttributes(p), speed: uint32(p.Speed)})
	}
}

func queryPortByWrite(c *command) {
	if p := c.port(uint64(request[abi.QueryPort](c).PortNum)); p != nil {
		respond(c, portAttributes(p))
	}
}
