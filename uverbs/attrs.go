package uverbs

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// DeviceAttrs are a device's identity and limits, as in struct ibv_device_attr.
type DeviceAttrs struct {
	Firmware                    string // as mlx5 and rxe write it; other vendors' sysfs may differ
	NodeGUID, SystemGUID        ib.GUID
	Vendor, Part, HardwareRev   uint32
	Ports, Vectors              int    // Vectors is the number of completion vectors
	Capabilities                uint64 // enum ibv_device_cap_flags
	Atomics                     Atomicity
	XRC                         bool
	AckDelay                    ib.Timeout
	ClockKHz                    uint64 // rate of completion timestamps; zero if there are none
	TimestampMask               uint64
	MaxMRSize                   uint64
	PageSizes                   uint64 // a bit for each size
	MaxPD, MaxMR, MaxMW, MaxAH  int
	MaxCQ, MaxCQE               int
	MaxQP, MaxQPWR              int
	MaxSGE, MaxReadSGE          int
	MaxSRQ, MaxSRQWR, MaxSRQSGE int
	// Reads and atomics in flight: started by one QP, served by one QP, and served by the device.
	MaxInitiatorReads, MaxResponderReads, MaxDeviceReads int
	// Multicast: groups, QPs in one group, and QPs in all.
	MaxGroups, MaxGroupQPs, MaxAttachments int

	MaxPKeys int
	Legacy   LegacyAttrs
}

// LegacyAttrs are the limits of features that no current device has.
type LegacyAttrs struct {
	MaxEE, MaxEEInitiatorReads, MaxEEResponderReads, MaxRDD int
	MaxRawIPv6QP, MaxRawEthertypeQP                         int
	MaxFMR, MaxMapsPerFMR                                   int
}

// Atomicity is how far a device's atomic operations are atomic.
type Atomicity uint8

// The degrees of atomicity.
const (
	AtomicsNone   Atomicity = iota
	AtomicsDevice           // among the QPs of this device
	AtomicsGlobal           // also against processors and other devices
)

// Elapsed returns the time between two completion timestamps.
func (a DeviceAttrs) Elapsed(from, to uint64) time.Duration {
	if a.ClockKHz == 0 {
		return 0
	}
	ticks := (to - from) & a.TimestampMask
	return time.Duration(ticks/a.ClockKHz)*time.Millisecond + time.Duration(ticks%a.ClockKHz*1e6/a.ClockKHz)
}

func (a *DeviceAttrs) maxOf(k kind) int {
	return [kindDevice + 1]int{
		kindQP: a.MaxQP, kindMW: a.MaxMW, kindAH: a.MaxAH, kindSRQ: a.MaxSRQ, kindMR: a.MaxMR, kindCQ: a.MaxCQ, kindPD: a.MaxPD,
	}[k]
}

func deviceAttrs(ex *abi.ExQueryDeviceResp, vectors int) DeviceAttrs {
	r := &ex.Base
	n := func(v uint32) int { return int(min(v, 1<<31-1)) }
	return DeviceAttrs{
		XRC:      ex.Base.DeviceCapFlags&abi.DeviceXRC != 0,
		Firmware: fmt.Sprintf("%d.%d.%d", r.FWVer>>32&0xffff, r.FWVer>>16&0xffff, r.FWVer&0xffff),
		NodeGUID: ib.GUID(r.NodeGUID.Get()), SystemGUID: ib.GUID(r.SysImageGUID.Get()),
		Vendor: r.VendorID, Part: r.VendorPartID, HardwareRev: r.HWVer,
		Ports: int(r.PhysPortCnt), Vectors: vectors,
		Capabilities: uint64(r.DeviceCapFlags) | ex.DeviceCapFlagsEx,
		Atomics:      Atomicity(r.AtomicCap), AckDelay: ib.Timeout(r.LocalCAAckDelay),
		ClockKHz: ex.HCACoreClock, TimestampMask: ex.TimestampMask,
		MaxMRSize: r.MaxMRSize, PageSizes: r.PageSizeCap,
		MaxPD: n(r.MaxPD), MaxMR: n(r.MaxMR), MaxMW: n(r.MaxMW), MaxAH: n(r.MaxAH),
		MaxCQ: n(r.MaxCQ), MaxCQE: n(r.MaxCQE), MaxQP: n(r.MaxQP), MaxQPWR: n(r.MaxQPWR),
		MaxSGE: n(r.MaxSGE), MaxReadSGE: n(r.MaxSGERd),
		MaxSRQ: n(r.MaxSRQ), MaxSRQWR: n(r.MaxSRQWR), MaxSRQSGE: n(r.MaxSRQSGE),
		MaxInitiatorReads: n(r.MaxQPInitRdAtom), MaxResponderReads: n(r.MaxQPRdAtom), MaxDeviceReads: n(r.MaxResRdAtom),
		MaxGroups: n(r.MaxMcastGrp), MaxGroupQPs: n(r.MaxMcastQPAttach), MaxAttachments: n(r.MaxTotalMcastQPAttach),
		MaxPKeys: int(r.MaxPKeys),
		Legacy: LegacyAttrs{
			MaxEE: n(r.MaxEe), MaxEEInitiatorReads: n(r.MaxEeInitRdAtom), MaxEEResponderReads: n(r.MaxEeRdAtom), MaxRDD: n(r.MaxRdd),
			MaxRawIPv6QP: n(r.MaxRawIpv6QP), MaxRawEthertypeQP: n(r.MaxRawEthyQP), MaxFMR: n(r.MaxFmr), MaxMapsPerFMR: n(r.MaxMapPerFmr),
		},
	}
}
