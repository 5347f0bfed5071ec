package sim_test

import (
	"fmt"
	"net/netip"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// A program that assumes GID index 3 breaks when the host's address changes.
func ExampleHost_Interface() {
	fabric := got(sim.New(sim.Config{Topology: got(topo.RoCE(2))}))
	defer fabric.Close()
	dev := got(uverbs.Open(fabric.Host(0), ""))
	defer dev.Close()

	nic := got(fabric.Host(0).Interface(1))
	if err := nic.AddAddr(netip.MustParsePrefix("10.0.0.50/24")); err != nil {
		panic(err)
	}
	if err := nic.RemoveAddr(netip.MustParseAddr("10.0.0.1")); err != nil {
		panic(err)
	}
	for _, entry := range got(dev.GIDs(1)) {
		fmt.Println(entry)
	}
	// Output:
	// GID index 0 (fe80::ff:fe00:1, RoCE v1 on eth0)
	// GID index 1 (fe80::ff:fe00:1, RoCE v2 on eth0)
	// GID index 4 (2001:db8:a00::1, RoCE v1 on eth0)
	// GID index 5 (2001:db8:a00::1, RoCE v2 on eth0)
	// GID index 6 (::ffff:10.0.0.50, RoCE v1 on eth0)
	// GID index 7 (::ffff:10.0.0.50, RoCE v2 on eth0)
}
