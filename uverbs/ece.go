package uverbs

import "github.com/doorbell-rdma/doorbell/uverbs/internal/provider"

// ECE is a QP's options for enhanced connection establishment, by which two adapters
// of one vendor agree on extras such as selective repeat or a kind of congestion
// control. Package cm trades them by itself. The zero value is none.
type ECE struct {
	Vendor  uint32 // its PCI vendor ID
	Options uint32 // which only that vendor's adapters can read
}

// ECE returns the options that the QP offers or, after AcceptECE and a Modify, those that it took.
func (qp *QP) ECE() ECE {
	n, ok := qp.queue.(provider.Negotiator)
	if !ok {
		return ECE{}
	}
	vendor, options := n.ECE()
	return ECE{vendor, options}
}

// AcceptECE makes the next Modify, which must be to INIT or RTR, take those of a
// peer's options that the adapter has. Another vendor's are ignored.
func (qp *QP) AcceptECE(peer ECE) {
	if n, ok := qp.queue.(provider.Negotiator); ok && peer.Vendor != 0 && peer.Vendor == qp.ECE().Vendor {
		n.AcceptECE(peer.Options)
	}
}
