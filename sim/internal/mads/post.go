package mads

import "github.com/doorbell-rdma/doorbell/umad/mad"

// TID returns a transaction ID that no other agent of the port uses.
func (a *Agent) TID(low uint32) uint64 { return uint64(a.id)<<32 | uint64(low) }

// Post sends one MAD with its TID as it is, and waits for nothing. The CM needs
// that: it answers with Send, under the TID of the peer.
func (a *Agent) Post(to Address, m mad.Message) error { return a.port.transmit(to, m) }
