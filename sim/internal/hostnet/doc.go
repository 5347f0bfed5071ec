// Package hostnet is the IP network of a run of outside programs, on Linux. It
// carries their TCP and UDP, which never cross the simulated fabric.
//
// Each host is a network namespace with one veth for each port of its adapters.
// The other ends are in a router's namespace, which has no other interface, so
// no packet can leave. The router passes packets between two hosts only while
// the fabric joins them.
//
// The login node and each host also have a management interface. It joins a host
// to the login node alone and ignores faults, so that a launcher such as mpirun
// can report a failure and end its job.
//
// Every neighbour entry is permanent. Linux limits the others to 1,024 for the
// whole machine, which 33 hosts that all talk to each other would exceed.
package hostnet

import (
	"net"
	"net/netip"
)

// Management is the name of the management interface.
const Management = "mgmt0"

// LoginAddress is the login node's. It and the hosts' management addresses are
// from the range that RFC 2544 reserves for tests.
var LoginAddress = netip.AddrFrom4([4]byte{198, 18, 0, 1})

// ManagementAddress returns the address from which a host reaches the login node.
func ManagementAddress(host int) netip.Addr {
	n := host + 2
	return netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)})
}

// Interface is one network interface of a host.
type Interface struct {
	Name      string
	MAC       net.HardwareAddr
	MTU       int
	Addresses []netip.Prefix
}

// State is how a host is joined to the others.
type State struct {
	// Island is the same for all hosts between which the fabric has a way.
	Island int
	// Up says, for each interface, whether its link works.
	Up []bool
}
