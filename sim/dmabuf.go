package sim

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// ExportDMABuf makes memory a dma-buf of the host, as a GPU's driver does with
// its own. Pass the file's FD to RegisterDMABuf, and close the file afterwards.
func (h *Host) ExportDMABuf(memory []byte) host.File {
	origin := callers()
	h.fabric.clock.Lock()
	defer h.fabric.clock.Unlock()
	f := h.process.install(&kernel.DMABuf{Memory: memory})
	f.path, f.origin = "dma-buf", origin
	return f
}
