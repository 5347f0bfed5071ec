//go:build vm && linux

package trace_test

import (
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func TestVMCommandsToLinux(t *testing.T) {
	inOrder(t, sendToSelf(t.Context(), host.Local(), trace.All), append(setUp, `POST_SEND`, `QP_DESTROY`)...)
}
