package logline

import (
	"strings"

	"github.com/doorbell-rdma/doorbell/mlx"
)

// statusName is one way to write a status in words, in lower case.
type statusName struct {
	words  string
	status mlx.Status
	// common words also occur in lines that have nothing to do with RDMA.
	common bool
}

// statusNames lists the words of rdma-core's ibv_wc_status_str, of Linux's
// ib_wc_status_msg, of Open MPI's btl_openib_component_status_to_string, of UCX's
// uct_ib_mlx5_completion_with_err, and the names of enum ibv_wc_status.
var statusNames = func() (all []statusName) {
	for status, spellings := range map[mlx.Status]string{
		mlx.LocalLengthError:     "local length error|loc_len_err",
		mlx.LocalQPError:         "local qp operation err|loc_qp_op_err",
		mlx.LocalProtectionError: "local protection error|loc_prot_err|?local protocol error",
		mlx.Flushed:              "work request flushed|wr flushed|wr_flush_err",
		mlx.BindError:            "memory management operation error|memory bind operation error|memory window bind error|mw_bind_err",
		mlx.BadResponse:          "bad_resp_err|?bad response error",
		mlx.LocalAccessError:     "loc_access_err|?local access error",
		mlx.RemoteInvalidRequest: "remote invalid request error|rem_inv_req_err|?invalid request error",
		mlx.RemoteAccessError:    "remote access error|rem_access_err",
		mlx.RemoteOperationError: "remote operation error|rem_op_err",
		mlx.RetryExceeded:        "transport retry counter exceeded|transport retry count exceeded|retry_exc_err|?retry exceeded error",
		mlx.RNRRetryExceeded:     "rnr retry counter exceeded|rnr_retry_exc_err|receiver not ready retry exceeded error|receive-no-ready retry count exceeded",
		mlx.RemoteAborted:        "rem_abort_err|?aborted error|?operation aborted|?remote abort error",
		mlx.FatalError:           "wc_fatal_err|?fatal error",
		mlx.ResponseTimeout:      "wc_resp_timeout_err|?response timeout error",
		mlx.GeneralError:         "wc_general_err|?general error",
	} {
		for spelling := range strings.SplitSeq(spellings, "|") {
			words, common := strings.CutPrefix(spelling, "?")
			all = append(all, statusName{words, status, common})
		}
	}
	return all
}()

// findName returns the first name in a line, of the common ones or of the others.
func findName(lower string, common bool) (name statusName, start int, ok bool) {
	for _, n := range statusNames {
		if n.common != common {
			continue
		}
		if at := strings.Index(lower, n.words); at >= 0 && (!ok || at < start) {
			name, start, ok = n, at, true
		}
	}
	return name, start, ok
}

// Cues are parts of words, of which every line that [Parse] reads has one.
var Cues = []string{
	"retry", "local ", "remote ", "flush", "_err", "operation err", "bind err", "aborted", "vend", "synd",
	"cq", "wq", "wc", "wr_id", "wrid", "rqpn", "completion", "@o2ib", "async event", "async fatal", "link down", "_qp", "<0>", dialCue,
}

// MayReport is a quick test of a line in lower case. If it fails, [Parse] finds nothing there.
func MayReport(lower string) bool { return mentions(lower, Cues...) }

func mentions(text string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(text, part) {
			return true
		}
	}
	return false
}
