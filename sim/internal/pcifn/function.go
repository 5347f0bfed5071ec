// Package pcifn is the PCI function of a simulated ConnectX: what a driver meets
// before it reaches the firmware.
//
// That is the configuration space (config.go), the initialization segment at the
// start of BAR 0 (segment.go), and the command queue (queue.go). The rest of the
// BAR is UAR pages. Everything runs under the clock's lock.
package pcifn

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/vfiouser"
)

// Vectors is how many MSI-X vectors the function has.
const Vectors = 16

const barSize = 32 << 20

// Firmware is what the function needs of [firmware.Firmware].
type Firmware interface {
	Execute(in, out []byte)
	Completed(slot int)
	Store(offset uint64, data []byte)
	Counts() firmware.Counts
	Reset()
}

// Bus is the function's way to its guest.
type Bus struct {
	Memory memory.Region
	// Master hears whether the guest allows DMA.
	Master func(allowed bool)
	// Log hears of what the guest did wrong and cannot be told.
	Log func(text string)
}

// Function is a [vfiouser.Device].
type Function struct {
	adapter  *hca.Adapter
	firmware Firmware
	bus      Bus

	config    configSpace
	queueHigh uint32 // written before the low half
	queue     uint64 // the command queue's address
	enabled   bool   // the driver has given that address
	heartbeat uint32
}

// New returns a function as it is after a reset.
func New(a *hca.Adapter, fw Firmware, bus Bus) *Function {
	f := &Function{adapter: a, firmware: fw, bus: bus}
	f.resetConfig()
	a.Node.Health.Watch(func(c fabric.Condition) {
		if c == fabric.Absent { // every way back from a fault leads through here
			f.restart()
		}
	})
	return f
}

func (f *Function) condition() fabric.Condition { return f.adapter.Node.Health.Condition }

// Reset frees all that the guest has made, as a function level reset does.
func (f *Function) Reset() {
	f.restart()
	f.resetConfig()
}

// restart starts the firmware afresh. The driver notices, because the interface is disabled.
func (f *Function) restart() {
	f.firmware.Reset()
	f.queueHigh, f.queue, f.enabled = 0, 0, false
}

// Size implements [vfiouser.Device].
func (*Function) Size(r vfiouser.Region) uint64 {
	switch r {
	case vfiouser.BAR0:
		return barSize
	case vfiouser.Config:
		return configSize
	}
	return 0
}

// Read implements [vfiouser.Device].
func (f *Function) Read(r vfiouser.Region, offset uint64, p []byte) {
	switch {
	case f.condition() == fabric.Absent: // nothing answers on the bus
		for i := range p {
			p[i] = 0xff
		}
	case r == vfiouser.Config:
		f.readConfig(offset, p)
	default:
		f.readSegment(offset, p)
	}
}

// Write implements [vfiouser.Device].
func (f *Function) Write(r vfiouser.Region, offset uint64, p []byte) {
	switch {
	case r == vfiouser.Config:
		f.writeConfig(offset, p)
	case f.condition() != fabric.Working:
	case offset >= firmware.FirstUAR:
		f.firmware.Store(offset, p)
	case len(p) == 4:
		f.writeRegister(offset, be.Uint32(p))
	}
}
