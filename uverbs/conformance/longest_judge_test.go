//go:build judge

package conformance_test

import (
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
)

func TestJudgeAMessageOfTwoGibibytes(t *testing.T) {
	b := backend{places: simulated(sim.Config{}), virtual: true, longest: 1 << 31}
	b.within(t, func(t *testing.T) { sendLongest(newBench(t, b)) })
}
