package uverbs_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// The compiler inlines a function only while it is under a budget, so an edit or
// a Go release can slow every post without changing a result. This test builds a
// caller, and reads which calls are left in its machine code.
func TestDataPathIsInlined(t *testing.T) {
	const module = "github.com/doorbell-rdma/doorbell/"
	// Besides the doorbell, and a poll that has found something, only the slow paths are calls.
	const refused = "uverbs/internal/mlx5.wrap"
	sends := []string{"mlx.(*SendQueue).Post", "mlx.(*SendQueue).ringShort", "uverbs.(*QP).Post", refused}
	want := map[string][]string{
		"Send": sends, "SendInline": sends, "Write": sends, "Read": sends,
		"SendTo":     {"mlx.(*SendQueue).Post", "mlx.(*SendQueue).ringShort", "uverbs.(*QP).sendTo", refused},
		"Recv":       {"mlx.(*RecvQueue).recvAny", "uverbs.(*QP).recv", refused},
		"SharedRecv": {"mlx.(*SRQ).recvAny", "uverbs.(*SRQ).postRecv", refused},
		"Poll":       {"mlx.(*CQ).Take", "uverbs.(*CQ).pollOther"},
		"Slice":      nil, "At": nil,
	}
	listing, err := exec.Command("go", "build", "-gcflags=-m -S", "./testdata/caller").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, listing)
	}
	if escape := regexp.MustCompile(`caller\.go.*(escapes|moved) to heap.*`).Find(listing); escape != nil {
		t.Errorf("a call allocates: %s", escape)
	}

	got := map[string][]string{}
	var function string
	call := regexp.MustCompile(`\sCALL\s+` + regexp.QuoteMeta(module) + `(\S+)\(SB\)`)
	for line := range strings.Lines(string(listing)) {
		if name, _, starts := strings.Cut(line, " STEXT"); starts {
			function = strings.TrimPrefix(name, module+"uverbs/testdata/caller.")
			got[function] = nil
		} else if callee := call.FindStringSubmatch(line); callee != nil {
			got[function] = append(got[function], callee[1])
		}
	}
	for name, allowed := range want {
		calls, found := got[name]
		slices.Sort(calls)
		if !found || !slices.Equal(slices.Compact(calls), allowed) {
			t.Errorf("%s is compiled to calls of %q, want only %q; go build -gcflags=-m=2 says what was too costly", name, calls, allowed)
		}
	}
}
