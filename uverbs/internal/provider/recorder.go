package provider

import "github.com/doorbell-rdma/doorbell/uverbs/work"

// Recorder is a [QP] whose rings can be read back. A provider may leave it out.
type Recorder interface {
	// FlightRecord returns up to n requests, oldest first, that end with the first one that failed.
	FlightRecord(n int) []work.Recorded
}
