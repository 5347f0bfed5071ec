package mlx5ib

import (
	"reflect"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

func TestPortReportsItsSecondCapabilityMask(t *testing.T) {
	const fromLinux = 0x1c30 // what the real mlx5_ib reads from the simulated card
	adapter := newRig(t).adapter
	if got := New(adapter).QueryPort(adapter.Ports[0].Port).Capabilities2; got != fromLinux {
		t.Errorf("got %#x, want %#x", got, fromLinux)
	}
}

// agree compares the named fields of a response with their values. Fields that
// depend on the topology or on the adapter's profile are not named.
func agree(t *testing.T, response any, want map[string]uint64) {
	t.Helper()
	for name, value := range want {
		if got := reflect.ValueOf(response).FieldByName(name).Uint(); got != value {
			t.Errorf("%T.%s is %#x, want %#x", response, name, got, value)
		}
	}
}

func TestProbeLimits(t *testing.T) {
	r := newRig(t)
	context := *value[mlx5abi.AllocUcontextResp](r.must(r.getContext()), abi.AttrUHWOut)
	device := *value[abi.ExQueryDeviceResp](r.must(r.queryDevice()), abi.AttrCoreOut)
	depth := uint64(1 << 15)
	if linux != nil && !linux.is61() { // 6.12 reckons with WQEs of four blocks, though its queues are as deep
		depth /= 4
	}
	agree(t, context, map[string]uint64{
		"QPTabSize": uint64(device.Base.MaxQP), "TotBfregs": 0, "CacheLineSize": 64, "MaxSQDescSz": 1024, "MaxRQDescSz": 512,
		"MaxSendWqebb": 1 << 15, "MaxRecvWR": 1 << 15, "MaxSRQRecvWR": 1 << 15, "CQEVersion": 1, "CmdsSuppUHW": 3,
		"EthMinInline": 0, "ClockInfoVersions": 1, "LogUARSize": 12, "NumUarsPerPage": 1,
	})
	agree(t, device, map[string]uint64{"TimestampMask": 1<<63 - 1, "HCACoreClock": 156250, "DeviceCapFlagsEx": 0x1321c26, "MaxDMSize": 0})
	agree(t, device.Base, map[string]uint64{
		"VendorID": 0x2c9, "VendorPartID": 4123, "DeviceCapFlags": 0x1321c26, "MaxMRSize": 1<<64 - 1, "PageSizeCap": 1<<64 - 4096,
		"MaxQPWR": depth, "MaxSGE": 30, "MaxSGERd": 30, "MaxPD": 1 << 23, "MaxAH": 1<<31 - 1,
		"MaxSRQ": 1 << 23, "MaxSRQWR": 1<<15 - 1, "MaxSRQSGE": 31, "MaxQPRdAtom": 16, "MaxQPInitRdAtom": 16, "AtomicCap": 1,
		"MaxResRdAtom": 16 * uint64(device.Base.MaxQP), "MaxMW": uint64(device.Base.MaxMR),
		"MaxMcastGrp": 1 << 21, "MaxMcastQPAttach": 240, "MaxTotalMcastQPAttach": 240 << 21, "MaxPKeys": 128, "LocalCAAckDelay": 16,
	})
	agree(t, *value[abi.QueryPortResp](r.must(r.queryPort()), abi.AttrQueryPortResp), map[string]uint64{
		"MaxMsgSz": 1 << 30, "GIDTblLen": 8, "PKeyTblLen": 128, "MaxMTU": 5, "MaxVLNum": 4, "State": 4, "PhysState": 5, "LinkLayer": 1, "Flags": 0,
	})
}
