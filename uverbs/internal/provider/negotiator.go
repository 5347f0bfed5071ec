package provider

import "github.com/doorbell-rdma/doorbell/uverbs/abi"

// Negotiator is a [QP] that has options to agree on with its peer. A provider may leave it out.
type Negotiator interface {
	// ECE returns the options, or zeros if the adapter has none.
	ECE() (vendor, options uint32)
	// AcceptECE gives the next Modify the peer's options.
	AcceptECE(options uint32)
	// Modify takes the place of the core's command.
	Modify(abi.ModifyQP) error
}
