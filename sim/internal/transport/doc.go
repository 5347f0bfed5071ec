// Package transport is InfiniBand's RC, UC and UD services (IBA vol. 1, chapter 9).
// It turns work requests into packets and packets into completions, and knows
// nothing of rings: those are its [Card]'s.
//
// A request goes through request.go (fetch, fence, segment) and, on RC,
// acknowledge.go (ACK, NAK, retry). At the far end it goes through receive.go
// (sequence, placement) and respond.go (reads, atomics, acknowledgements).
//
// A queue pair never pushes. It tells its card that it has something, and the
// port pulls one packet at a time when the link has credit. Everything runs
// under the clock's lock.
package transport
