//go:build vm && linux

package uverbs_test

import (
	"net/netip"
	"os/exec"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

func TestVMRoCEAddressing(t *testing.T) {
	ip := func(verb string) func(netip.Prefix) error {
		return func(p netip.Prefix) error {
			return exec.CommandContext(t.Context(), "ip", "address", verb, p.String(), "dev", "veth0").Run()
		}
	}
	k := roceKernel{T: t, neighbour: netip.MustParseAddr("192.0.2.2"), addAddress: ip("add"), removeAddress: ip("del")}
	k.run(uverbs.Local(), "rxe0")
}
