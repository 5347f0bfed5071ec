package hoststate

// Trouble is what it means when one of a driver's counters grows.
type Trouble uint8

// The kinds of trouble, with causes before their effects.
const (
	NoTrouble   Trouble = iota // the counter shows traffic, or is not known
	LinkLost                   // the link went down
	Damage                     // packets arrived with a wrong checksum
	GaveUp                     // a QP ran out of retries, or could not send
	Loss                       // packets were lost, and sent again
	NoBuffer                   // a message found no posted receive
	BadRequests                // a request had a wrong key, address or length
)

// The names are from hw/mlx5/counters.c and sw/rxe/rxe_hw_counters.c in Linux. The
// counts of failed completions are left out, since closing a QP moves them too.
var troubles = map[string]Trouble{
	"link_downed": LinkLost, "carrier_down_count": LinkLost,

	"rx_icrc_encapsulated": Damage, "rx_crc_errors": Damage,

	"req_transport_retries_exceeded": GaveUp, "retry_exceeded_err": GaveUp, "send_err": GaveUp,

	"local_ack_timeout_err": Loss, "packet_seq_err": Loss, "implied_nak_seq_err": Loss, "out_of_sequence": Loss,
	"duplicate_request": Loss, "roce_adp_retrans": Loss,
	"out_of_seq_request": Loss, "rcvd_seq_err": Loss, "completer_retry_err": Loss,

	"out_of_buffer": NoBuffer, "rnr_nak_retry_err": NoBuffer, "req_rnr_retries_exceeded": NoBuffer,
	"rcvd_rnr_err": NoBuffer, "send_rnr_err": NoBuffer, "retry_rnr_exceeded_err": NoBuffer,

	"req_remote_access_errors": BadRequests, "resp_remote_access_errors": BadRequests,
	"req_remote_invalid_request": BadRequests, "resp_local_length_error": BadRequests,
}

// TroubleOf says what a counter of [Sample.Driver] shows.
func TroubleOf(counter string) Trouble { return troubles[counter] }
