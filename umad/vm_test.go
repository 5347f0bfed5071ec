//go:build vm && linux

package umad_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// The kernel's RMPP stalls over IPv4, so this uses GID 0, the link-local one.
func TestVMAgents(t *testing.T) {
	checkAgents(t, func(t *testing.T, config umad.Config) (client, server *umad.Port, to umad.Address) {
		config.Device = "rxe0"
		client = open(t, host.Local(), config)
		config.Device = "rxe1"
		server = open(t, host.Local(), config)
		return client, server, umad.Address{GID: must(server.Status()).GID}
	})
}

func TestVMNoSubnetManagementOnEthernet(t *testing.T) {
	err := open(t, host.Local(), umad.Config{}).Get(t.Context(), umad.Target{}, new(mad.NodeInfo), 0)
	if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "rxe0 port 1 has the link layer Ethernet") {
		t.Errorf("got %v", err)
	}
}
