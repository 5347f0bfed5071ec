// Package transfer moves memory between hosts over all their adapters, and
// survives the loss of some.
//
// Each process makes an [Engine] and registers its buffers. One that listens
// hands out their descriptors, by any means. Another dials it, and reads and
// writes those buffers through the [Peer].
//
// When a call returns, no packet of its transfer will change memory any more,
// whether it succeeded, failed or was cancelled. The one exception is an error
// that matches [ErrUnsettled].
//
// # Inside
//
// A rail is one port. A session is a TCP connection from the engine that starts
// transfers to the one that listens, where it is called a guest. It has lanes,
// each of which joins a rail of one host to a rail of the other by some QPs. A
// route is the lanes that suit the places of two buffers. A job is one transfer:
// it waits in its route, and lanes take slices from it as they have room.
//
// The slices of a failed lane go back to their jobs only when the peer has said
// that its end of the lane is destroyed. Nothing counts on the order of packets
// or completions.
//
// One mutex, Engine.mu, guards all state. Nobody waits while holding it.
package transfer
