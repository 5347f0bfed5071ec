package work

import "slices"

// Service is what one type of queue pair does on one device.
type Service struct {
	Type Transport
	Ops  []Op

	Datagram bool // there is no connection, and each request names its destination
	Reliable bool // a request succeeds only once the peer has it
	// Ordered says that sends complete in the order of their posts, and that a connection
	// delivers them so. Without it, requests take neither Unsignaled nor Fence.
	Ordered bool
	Header  int // bytes at the start of a receive buffer that come before the message

	MaxSend int64 // bytes in one send
	MaxRDMA int64 // bytes in one read or write; zero if it has neither
	// Limits is the most that a queue pair may ask for, though perhaps not all at
	// once. Its Inline is zero if the device does not tell.
	Limits Capacity
}

// Has reports whether the service has all of the operations.
func (s Service) Has(ops ...Op) bool {
	return !slices.ContainsFunc(ops, func(op Op) bool { return !slices.Contains(s.Ops, op) })
}
