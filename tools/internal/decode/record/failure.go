package record

import (
	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// Failure explains an error completion.
type Failure struct {
	Status     uint8    `json:"status"` // as in enum ibv_wc_status
	Name       string   `json:"name"`
	Syndrome   *uint8   `json:"syndrome,omitempty"`
	Vendor     *uint32  `json:"vendor,omitempty"`
	VendorName string   `json:"vendor_name,omitempty"` // only EFA's codes are public
	Meaning    string   `json:"meaning"`
	Causes     []string `json:"causes,omitempty"`
}

// Explain says what a status means.
func Explain(status mlx.Status) *Failure {
	f := Failure{Status: uint8(status), Name: status.String(), Meaning: "The adapter gives no more exact reason."}
	if text, ok := explanations[status]; ok {
		f.Meaning, f.Causes = text[0], text[1:]
	}
	return &f
}

// ExplainEFA says what an EFA's own status means.
func ExplainEFA(status efaio.Status) *Failure {
	return &Failure{
		Status: uint8(status.Verbs()), Name: status.Verbs().String(), Vendor: new(uint32(status)), VendorName: status.String(),
		Meaning: "On EFA, " + status.Cause() + ".",
	}
}

// explanations holds what each status means, and then its usual causes.
var explanations = map[mlx.Status][]string{
	mlx.LocalLengthError: {
		"The message does not fit its local buffers, or the port.",
		"a receive buffer is shorter than the message; on UD it needs 40 more bytes",
		"a datagram is longer than the MTU",
		"an Ethernet WQE does not inline the headers that this adapter needs",
	},
	mlx.LocalQPError: {
		"The adapter could not make sense of the WQE for this QP.",
		"the opcode is not allowed on this type of QP",
		"the WQE is malformed, or was changed after it was posted",
	},
	mlx.LocalProtectionError: {
		"A local buffer is not covered by its lkey.",
		"the address or length goes outside the region",
		"the region was deregistered, or belongs to another PD",
		"a receive or a READ goes to a region without local write access",
	},
	mlx.Flushed: {
		"The QP was already in error, so the request never ran.",
		"an earlier request failed: find this QP's first error",
		"the program moved the QP to the error state, as a disconnect does",
	},
	mlx.BindError: {
		"A memory window could not be bound, or a key invalidated.",
		"the region lacks the bind right, or the window goes outside it",
		"the window is still bound, or the key is already invalid",
	},
	mlx.BadResponse: {
		"The peer answered with a packet that does not fit the request.",
		"the two QPs disagree about the path MTU or the starting PSN",
	},
	mlx.LocalAccessError: {
		"An RDMA WRITE with immediate from the peer broke this side's protection.",
		"its rkey, range or access right is wrong",
	},
	mlx.RemoteInvalidRequest: {
		"The peer found the request invalid.",
		"the message is longer than the peer's receive buffer",
		"the peer's QP does not allow this operation, or as many READs and atomics at once",
		"the two QPs disagree about the path MTU",
		"an atomic's address is not a multiple of 8",
	},
	mlx.RemoteAccessError: {
		"The peer refused access to its memory.",
		"the peer has deregistered the region, or has exited",
		"the rkey is wrong, or the address or length goes outside the region",
		"the region lacks the remote right for this operation",
		"the region and the peer's QP are in different PDs",
	},
	mlx.RemoteOperationError: {
		"The peer failed while it carried out a valid request.",
		"its receive has a bad lkey or address: see the peer's own completion",
	},
	mlx.RetryExceeded: {
		"No acknowledgement came in time, however often the request was sent. The opcode and length of such a completion mean nothing.",
		"the peer has exited, or its QP is not yet ready or already in error",
		"the address is wrong: LID, GID index, QPN or PSN",
		"the two ports share no partition, or the SL is mapped to VL 15",
		"a link drops packets of this size, or is down or congested",
		"the timeout is too short; the retry count cannot be more than 7",
	},
	mlx.RNRRetryExceeded: {
		"The peer had no receive posted, however often the message was sent.",
		"the peer posts its receives late, or its SRQ is empty",
		"the RNR retry count is 0; 7 means for ever",
	},
	mlx.RemoteAborted: {
		"The peer gave up the operation before its end.",
	},
}
