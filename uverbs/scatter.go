package uverbs

// scatters reports whether the adapter may hand the QP's short messages over in their completions.
func (qp *QP) scatters() bool {
	return (qp.config.Type == RC || qp.config.Type == UC) && !qp.config.NoScatterToCQE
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
	if mr == nil || mr.access&LocalWrite == 0 {
		return nil
	}
	size, offset := uint64(len(mr.bytes)), b.Addr-mr.iova
	if offset > size || uint64(b.Len) > size-offset {
		return nil
	}
	return mr.bytes[offset:][:b.Len]
}
