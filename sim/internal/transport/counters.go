package transport

// Counter is one of a port's transport counters.
type Counter uint8

// The counters.
const (
	WritesReceived Counter = iota
	ReadsReceived
	AtomicsReceived
	OutOfBuffer
	OutOfSequence
	DuplicateRequests
	RNRNAKs
	SequenceNAKs
	ImpliedNAKs
	AckTimeouts
	ResponderLengthErrors
	ResponderAccessErrors
	ResponderErrors
	ResponderFlushes
	RequesterInvalidRequests
	RequesterAccessErrors
	RequesterRetriesExceeded
	RequesterRNRRetriesExceeded
	RequesterErrors
	RequesterFlushes

	numCounters
)

// Counters holds a value for each [Counter].
type Counters [numCounters]uint64

// counterNames are mlx5_ib's, as in sysfs.
var counterNames = [numCounters]string{
	WritesReceived:              "rx_write_requests",
	ReadsReceived:               "rx_read_requests",
	AtomicsReceived:             "rx_atomic_requests",
	OutOfBuffer:                 "out_of_buffer",
	OutOfSequence:               "out_of_sequence",
	DuplicateRequests:           "duplicate_request",
	RNRNAKs:                     "rnr_nak_retry_err",
	SequenceNAKs:                "packet_seq_err",
	ImpliedNAKs:                 "implied_nak_seq_err",
	AckTimeouts:                 "local_ack_timeout_err",
	ResponderLengthErrors:       "resp_local_length_error",
	ResponderAccessErrors:       "resp_remote_access_errors",
	ResponderErrors:             "resp_cqe_error",
	ResponderFlushes:            "resp_cqe_flush_error",
	RequesterInvalidRequests:    "req_remote_invalid_request",
	RequesterAccessErrors:       "req_remote_access_errors",
	RequesterRetriesExceeded:    "req_transport_retries_exceeded",
	RequesterRNRRetriesExceeded: "req_rnr_retries_exceeded",
	RequesterErrors:             "req_cqe_error",
	RequesterFlushes:            "req_cqe_flush_error",
}

func (c Counter) String() string { return counterNames[c] }

// requesterCounters says which failed requests have a counter of their own.
var requesterCounters = map[Status]Counter{
	Flushed:              RequesterFlushes,
	RemoteInvalidRequest: RequesterInvalidRequests,
	RemoteAccess:         RequesterAccessErrors,
	RetryExceeded:        RequesterRetriesExceeded,
	RNRRetryExceeded:     RequesterRNRRetriesExceeded,
}
