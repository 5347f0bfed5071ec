package limits_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/limits"
)

type outcome struct {
	Name  string
	Count int
	Cause string
}

type report struct {
	Tests []struct {
		outcome
		Advertised int
		Detail     string
	}
}

func (r report) expect(t *testing.T, want ...outcome) {
	t.Helper()
	var got []outcome
	for _, test := range r.Tests {
		got = append(got, test.outcome)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s\n%+v", diff, r)
	}
}

func TestRefusals(t *testing.T) {
	clitest.Run(t, limits.Command()).Fails(1, "no RDMA device", "--sim")
	for _, size := range []string{"", "0", "-1", "1e9", "12 parsecs", "99999999999999999999T"} {
		clitest.Run(t, limits.Command(), "--budget", size).Fails(2, "--budget")
	}
}
