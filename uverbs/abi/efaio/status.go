package efaio

import "github.com/doorbell-rdma/doorbell/uverbs/work"

// Status is enum efa_io_comp_status, which programs see as the vendor's error code.
type Status uint8

// The statuses.
const (
	StatusOK              Status = 0
	StatusFlushed         Status = 1
	StatusInternalError   Status = 2
	StatusUnsupportedOp   Status = 3
	StatusInvalidAH       Status = 4
	StatusInvalidLKey     Status = 5
	StatusBadLength       Status = 6
	StatusBadAddress      Status = 7
	StatusAbort           Status = 8
	StatusBadDestQPN      Status = 9
	StatusRNR             Status = 10
	StatusRemoteBadLength Status = 11
	StatusBadStatus       Status = 12
	StatusUnresponsive    Status = 13
	StatusUnknownPeer     Status = 14
	StatusUnreachable     Status = 15
	StatusFeatureMismatch Status = 18
)

var statuses = [...]struct {
	name  string // the header's, less EFA_IO_COMP_STATUS_
	verbs work.Status
	cause string
}{
	StatusOK:              {"OK", work.Success, ""},
	StatusFlushed:         {"FLUSHED", work.Flushed, "the QP is in the error state, or was closed"},
	StatusInternalError:   {"LOCAL_ERROR_QP_INTERNAL_ERROR", work.LocalQPError, "the adapter found the request malformed, or has failed"},
	StatusUnsupportedOp:   {"LOCAL_ERROR_UNSUPPORTED_OP", work.LocalQPError, "this generation of EFA, or this type of QP, lacks the operation"},
	StatusInvalidAH:       {"LOCAL_ERROR_INVALID_AH", work.LocalQPError, "the address handle is closed, or of another PD"},
	StatusInvalidLKey:     {"LOCAL_ERROR_INVALID_LKEY", work.LocalProtectionError, "a buffer is outside its region, or the region is closed, read-only or of another PD"},
	StatusBadLength:       {"LOCAL_ERROR_BAD_LENGTH", work.LocalLengthError, "the message is longer than the adapter or the receive buffer allows"},
	StatusBadAddress:      {"REMOTE_ERROR_BAD_ADDRESS", work.RemoteAccessError, "the key is wrong or withdrawn, or does not allow this range or this operation"},
	StatusAbort:           {"REMOTE_ERROR_ABORT", work.RemoteAborted, "the peer reset the connection; its program may have ended"},
	StatusBadDestQPN:      {"REMOTE_ERROR_BAD_DEST_QPN", work.RemoteInvalidRDRequest, "the peer has no such QP, or that QP has failed or has another Q_Key"},
	StatusRNR:             {"REMOTE_ERROR_RNR", work.RNRRetryExceeded, "the peer had no receive posted"},
	StatusRemoteBadLength: {"REMOTE_ERROR_BAD_LENGTH", work.RemoteInvalidRequest, "the peer's receive buffer is too short"},
	StatusBadStatus:       {"REMOTE_ERROR_BAD_STATUS", work.BadResponse, "the peer answered with an unexpected status"},
	StatusUnresponsive:    {"LOCAL_ERROR_UNRESP_REMOTE", work.ResponseTimeout, "the peer has stopped answering"},
	StatusUnknownPeer:     {"REMOTE_ERROR_UNKNOWN_PEER", work.RemoteOperationError, "a read or write needs the peer to have an address handle for this adapter"},
	StatusUnreachable:     {"LOCAL_ERROR_UNREACH_REMOTE", work.ResponseTimeout, "the peer has never answered; check its address, and that the security group allows all traffic to and from itself"},
	StatusFeatureMismatch: {"REMOTE_ERROR_FEATURE_MISMATCH", work.RemoteInvalidRequest, "the two QPs disagree on whether a write with an immediate uses up a receive"},
}

func (s Status) known() bool { return int(s) < len(statuses) && statuses[s].name != "" }

func (s Status) String() string {
	if !s.known() {
		return "UNKNOWN"
	}
	return statuses[s].name
}

// Verbs returns the status as libefa reports it.
func (s Status) Verbs() work.Status {
	if !s.known() {
		return work.GeneralError
	}
	return statuses[s].verbs
}

// Cause says what usually lies behind a failure.
func (s Status) Cause() string {
	if !s.known() {
		return "EFA's headers do not list this status"
	}
	return statuses[s].cause
}
