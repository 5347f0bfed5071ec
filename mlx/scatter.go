package mlx

// MaxScatter is the longest message that an adapter puts into its CQE.
const MaxScatter = 32

// Locator returns the bytes that a receive buffer names, or nil if they may not be written.
//
// With scatter-to-CQE a short message arrives inside its CQE, which saves the adapter
// one write and the reader one cache miss. The poller then does the adapter's work,
// and needs a Locator because a WQE holds the adapter's addresses and not the program's.
type Locator func(Buffer) []byte

// scatter copies a message from its CQE to the buffers of the receive at index.
func (qp *QP) scatter(cqe *block, index uint32) Status {
	var list []byte
	var locate Locator
	if srq := qp.config.SRQ; srq != nil {
		showAcquire(srq.record)
		list, locate = srq.ring[index&srq.mask*srq.stride:][segmentSize:srq.stride], srq.config.Locate
	} else if q := &qp.Recv; len(q.ring) > 0 {
		showAcquire(q.record)
		list, locate = q.ring[index&q.mask*q.stride:][:q.stride], qp.config.Locate
	}
	length := be.Uint32(cqe[cqeLen:])
	if length > MaxScatter || locate == nil {
		return LocalProtectionError
	}
	data := cqe[:length]
	for ; len(data) > 0; list = list[segmentSize:] {
		if len(list) == 0 || viewOf[dataSegment](list).key == toBE32(endOfList) {
			return LocalLengthError
		}
		b := viewOf[dataSegment](list).buffer()
		b.Len = min(b.Len, uint32(len(data)))
		if copy(locate(b), data) < int(b.Len) {
			return LocalProtectionError
		}
		data = data[b.Len:]
	}
	return Success
}
