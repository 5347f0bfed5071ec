package wire

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// An endless run ends well when its client hangs up, so a host that vanishes must not pass for that.
func TestVanishedHostHasNotHungUp(t *testing.T) {
	conn := struct {
		io.Reader
		io.Writer
		io.Closer
	}{io.MultiReader(strings.NewReader("6.06"+strings.Repeat("\x00", 12)), iotest.ErrReader(syscall.ETIMEDOUT)), io.Discard, io.NopCloser(nil)}
	c, err := Open(t.Context(), conn, false, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close(nil)
	if _, err := c.SwapKey(t.Context(), ourKey, true); !errors.Is(err, ErrSilent) || errors.Is(err, cli.ErrPeerLeft) {
		t.Errorf("the swap gives %v", err)
	}
}
