package fabtest

import (
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
)

func TestRowIsFabtests(t *testing.T) {
	r := rowOf(harness.Result{Size: 1000000, Iterations: 100000, Transfers: 1, Elapsed: 19497624 * time.Microsecond})
	const want = "bytes   iters   total       time     MB/sec    usec/xfer   Mxfers/sec\n" +
		"976k    100k    93g        19.50s   5128.83     194.98       0.01"
	if got := header(false) + "\n" + r.text(false); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	for n, want := range map[int64]string{0: "0", 1023: "1023", 1536: "1.5k", 1100: "1k", 12 << 10: "12k", 10<<20 + 1<<19: "10m", 3 << 29: "1.5g"} {
		if got := sizeText(n); got != want {
			t.Errorf("%d is %s, want %s", n, got, want)
		}
	}
	if n := len(harness.AllSizes()); n != 46 {
		t.Errorf("%d sizes, want 46", n)
	}
}
