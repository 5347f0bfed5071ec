//go:build vm && linux

package uverbs_test

import (
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// A pod has a macvlan in a network namespace of its own, and shares the node's RDMA device.
func TestVMContainerUsesItsOwnAddress(t *testing.T) {
	const inPod = "DOORBELL_TEST_IN_POD"
	node, pod := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("198.51.100.7")
	if os.Getenv(inPod) != "" {
		expectSource(t, pod, node)
		return
	}
	// The namespace, and the macvlan with it, ends with the test that runs in it.
	const script = `set -e
		nsenter --net=/proc/$PPID/ns/net ip link add pod0 link veth0 netns $$ type macvlan mode bridge
		ip link set pod0 up
		ip address add "$1/24" dev pod0
		exec "$0" -test.v -test.run "^$2\$"`
	inside := exec.CommandContext(t.Context(), "unshare", "--net", "sh", "-c", script, must(os.Executable()), pod.String(), t.Name())
	inside.Env = append(os.Environ(), inPod+"=1")
	output, err := inside.CombinedOutput()
	t.Logf("in the pod:\n%s", output)
	check(t, err)
}

// expectSource checks which address a QP takes from a table that has both.
func expectSource(t *testing.T, own, other netip.Addr) {
	dev := try(uverbs.Open(uverbs.Local(), "rxe0"))(t)
	defer dev.Close()
	index := func(a netip.Addr) int {
		return slices.IndexFunc(try(dev.GIDs(1))(t), func(e uverbs.GIDEntry) bool { return e.GID.Addr() == a })
	}
	for deadline := time.Now().Add(10 * time.Second); index(own) < 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond) // a kernel worker fills the table
	}
	if first := index(other); first < 0 || first > index(own) {
		t.Fatalf("%v does not come before %v in %v, so the test shows nothing", other, own, must(dev.GIDs(1)))
	}
	cq := try(dev.CreateCQ(uverbs.CQConfig{}))(t)
	qp := try(try(dev.AllocPD())(t).CreateQP(uverbs.QPConfig{SendCQ: cq}))(t)
	check(t, qp.Connect(qp.Endpoint(), uverbs.ConnectConfig{}))
	t.Logf("the QP sends from %v", qp.Source())
	if got := qp.Source().GID.Addr(); got != own {
		t.Errorf("the QP took %v, want %v", got, own)
	}
}
