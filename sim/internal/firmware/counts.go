package firmware

import "github.com/doorbell-rdma/doorbell/sim/internal/memory"

// Counts is the work that drivers have given the adapter. Each count wraps.
type Counts struct {
	Commands uint32
	// Doorbells leaves out those of EQs, which the kernel rings for every command.
	Doorbells uint32
	// Reads is the DMA reads of rings, doorbell records and payloads.
	Reads uint32
}

// Counts returns the work since the simulator started.
func (f *Firmware) Counts() Counts { return f.counts }

type countedMemory struct {
	memory.Region
	reads *uint32
}

func (m countedMemory) Read(address uint64, p []byte) error {
	*m.reads++
	return m.Region.Read(address, p)
}

func (m countedMemory) Load32(address uint64) (uint32, error) {
	*m.reads++
	return m.Region.Load32(address)
}

func (m countedMemory) Load64(address uint64) (uint64, error) {
	*m.reads++
	return m.Region.Load64(address)
}
