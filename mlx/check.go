package mlx

import "fmt"

const (
	atomicSize = 8
	// maxDataSegments is what a datagram has left of maxSegments: one fewer than the largest layout grants.
	maxDataSegments = maxSegments - blockSize/segmentSize
)

// Check returns why a queue pair of this layout would refuse w, or nil.
func (l *QPLayout) Check(w *Work) error {
	switch {
	case w.Op == 0:
		return fmt.Errorf("%w: it has no Op", ErrInvalidWork)
	case !l.Transport.supports(w.Op):
		return fmt.Errorf("%w: %v has no %v", ErrInvalidWork, l.Transport, w.Op)
	case l.Transport == UD && w.To.AV == nil:
		return fmt.Errorf("%w: a datagram needs a destination; use SendTo", ErrInvalidWork)
	case l.Transport != UD && w.To.AV != nil:
		return fmt.Errorf("%w: %v sends to its peer, and takes no destination", ErrInvalidWork, l.Transport)
	case (l.Transport == XRCSend) != (w.SRQ != 0) || w.SRQ > mask24:
		return fmt.Errorf("%w: a request names one of the peer's SRQs on XRC, and only there; this one on %v has %#x", ErrInvalidWork, l.Transport, w.SRQ)
	case w.Op == OpBind && (len(w.Buffers) != 1 || !w.Buffers[0].plain()):
		return fmt.Errorf("%w: a window is bound to one buffer of 1 byte to 2 GiB", ErrInvalidWork)
	case w.Op == OpBind, w.Op == OpInvalidate:
		return nil
	case (w.Op == OpCompareSwap || w.Op == OpFetchAdd) && (len(w.Buffers) != 1 || w.Buffers[0].Len < atomicSize):
		return fmt.Errorf("%w: %v needs one buffer of 8 bytes for the old value", ErrInvalidWork, w.Op)
	case w.Inline == nil:
		return checkBuffers(w.Buffers, min(l.Capacity.SendBuffers, maxDataSegments))
	case w.Op >= OpRead:
		return fmt.Errorf("%w: %v takes no inline data", ErrInvalidWork, w.Op)
	case len(w.Buffers) > 0:
		return fmt.Errorf("%w: both buffers and inline data", ErrInvalidWork)
	}
	limit := min(l.Capacity.Inline, maxDataSegments*segmentSize-inlineHeaderSize)
	if n := inlineLen(w.Inline); n > limit {
		return exceeded(ErrInlineTooLong, "inline bytes", n, limit)
	}
	return nil
}

func inlineLen(data [][]byte) (n int) {
	for _, d := range data {
		n += len(d)
	}
	return n
}

// checkRaw returns why the queue would refuse a WQE that its caller built, or nil.
func (q *SendQueue) checkRaw(wqe []byte) error {
	if len(wqe) < segmentSize || len(wqe) != int(viewOf[controlSegment](wqe).segments)*segmentSize {
		return fmt.Errorf("%w: a WQE of %d bytes whose control segment does not say so", ErrInvalidWork, len(wqe))
	}
	slot := len(q.ring) / q.config.Layout.Capacity.Sends &^ (blockSize - 1)
	if limit := min(slot, maxSegments*segmentSize); len(wqe) > limit {
		return exceeded(ErrInvalidWork, "bytes in one WQE", len(wqe), limit)
	}
	return nil
}
