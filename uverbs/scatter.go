package uverbs

import "github.com/doorbell-rdma/doorbell/uverbs/internal/provider"

// scatters reports whether the adapter may hand the QP's short messages over in their completions.
func (qp *QP) scatters() bool {
	return (qp.config.Type == RC || qp.config.Type == UC) && !qp.config.NoScatterToCQE && !qp.pd.hasDMABuf.Load()
}

// noteDMABuf is for a PD that gets memory which the adapter can write and the poller cannot.
// Its later QPs do not scatter. Those that do already have their receives checked from now on.
func (pd *PD) noteDMABuf() {
	pd.hasDMABuf.Store(true)
	for _, qp := range allTagged[*QP](pd.dev) {
		if qp.pd == pd && qp.scattering {
			qp.recvs.Store(nil)
			if srq := qp.config.SRQ; srq != nil {
				srq.scatteredTo.Store(pd)
				srq.direct.Store(nil)
			}
		}
	}
}

func (qp *QP) checksScatter() bool { return qp.scattering && qp.pd.hasDMABuf.Load() }

// checkScatter refuses a receive whose short message the poller could not deliver.
func (pd *PD) checkScatter(buffers []Buffer) error {
	pd.mu.Lock()
	defer pd.mu.Unlock()
	var before uint64
	for _, b := range buffers {
		if mr := pd.regions[b.Key]; mr != nil && mr.bytes == nil && b.Len > 0 && before < maxScatter {
			return provider.Invalid("the QP was created before its PD had a dma-buf, and hands short messages to the processor; " +
				"register the dma-buf first, or set QPConfig.NoScatterToCQE")
		}
		before += uint64(b.Len)
	}
	return nil
}

// locate returns the bytes of a receive buffer, after the checks that an adapter makes before it writes to them.
func (pd *PD) locate(b Buffer) []byte {
	mr := pd.located.Load()
	if mr == nil || mr.lkey != b.Key {
		pd.mu.Lock()
		mr = pd.regions[b.Key]
		pd.located.Store(mr)
		pd.mu.Unlock()
	}
	if mr == nil || mr.bytes == nil || mr.access&LocalWrite == 0 {
		return nil
	}
	size, offset := uint64(len(mr.bytes)), b.Addr-mr.iova
	if offset > size || uint64(b.Len) > size-offset {
		return nil
	}
	return mr.bytes[offset:][:b.Len]
}
