package mlx

import "errors"

var errNoResizeCQE = errors.New("the adapter wrote no resize CQE")

// Resize moves the queue to new memory, formatted by FormatCQ, with the CQEs
// that it still holds. It calls tell, which gives the memory to the kernel.
func (c *CQ) Resize(memory []byte, tell func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := tell(); err != nil {
		return err
	}

	// The adapter ends the old ring with a resize CQE and goes on in the new one
	// at the next index. Each CQE before that one moves up by one, to close the gap.
	entries := uint32(len(memory) / blockSize)
	for index := c.index; ; index++ {
		if !c.written(index) {
			return errNoResizeCQE
		}
		fenceFromDevice()
		cqe := *c.entry(index)
		if CQEOpcode(cqe[cqeOwner]>>4) == CQEResize {
			break
		}
		cqe[cqeOwner] &^= 1
		if (index+1)&entries != 0 {
			cqe[cqeOwner] |= 1
		}
		copy(memory[(index+1)%entries*blockSize:], cqe[:])
	}
	c.setRing(memory)
	c.index++
	storeRelease(c.record, swap32(c.index&mask24))

	moved := make(map[uint32]orphan, len(c.orphans))
	for index, o := range c.orphans {
		moved[(index+1)&mask24] = o
	}
	c.orphans, c.swept = moved, c.index
	return nil
}
