package cm

import (
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// inbound is the ring that the peer writes.
type inbound struct {
	ring         *uverbs.MR
	next, unread int  // the offset and the count of the bytes to read
	freed        int  // bytes read, for which the peer has no credit yet
	reposted     int  // likewise, receives that data messages used
	finished     bool // a FIN has come
	ended        bool // the stream has failed, and the pump has taken all that came before
	broken       bool // a message broke the protocol, so no later one counts
}

func (in *inbound) size() int { return len(in.ring.Bytes()) }

func (in *inbound) take(p []byte) int {
	ring := in.ring.Bytes()
	p = p[:min(len(p), in.unread)]
	copy(p[copy(p, ring[in.next:]):], ring)
	in.next, in.unread, in.freed = (in.next+len(p))%len(ring), in.unread-len(p), in.freed+len(p)
	return len(p)
}

// outbound is the way to the peer's ring, through a registered ring of our own.
type outbound struct {
	peer            hello
	peerNext        int // the offset in the peer's ring of the next byte
	bytes, receives int // credit

	staging      *uverbs.MR
	next, staged int // the offset of the next byte, and the count not yet acknowledged
	posted       int // requests not yet completed

	finishing, finished bool // a FIN is wanted, and has been posted

	work   uverbs.Work // kept here, so that posting allocates nothing
	buffer [1]uverbs.Buffer
}

// room returns the size of the longest data message that can go now. None wraps
// round either ring, and each is short enough for several to be in flight.
func (out *outbound) room() int {
	if out.receives == 0 || out.posted >= streamSends-1 { // the last is for the FIN
		return 0
	}
	ours, theirs := len(out.staging.Bytes()), int(out.peer.ring.Len)
	return min(out.bytes, theirs-out.peerNext, ours-out.staged, ours-out.next, min(ours, theirs)/8)
}
