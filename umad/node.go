package umad

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// node is a umad device node. Linux makes one for each port of each device.
type node struct {
	name   string // such as umad0
	device string
	port   ib.Port
	guid   ib.GUID // of the port
}

func (n node) String() string { return fmt.Sprintf("%s port %d", n.device, n.port) }

func (n node) sysfs(h host.Host) *sysfsDir {
	return &sysfsDir{fs: h.Sysfs(), path: fmt.Sprintf("class/infiniband/%s/ports/%d", n.device, n.port)}
}

func listNodes(h host.Host) (nodes []node) {
	const class = "class/infiniband_mad"
	entries, _ := fs.ReadDir(h.Sysfs(), class) // absent until ib_umad is loaded
	for _, entry := range entries {
		dir := sysfsDir{fs: h.Sysfs(), path: class + "/" + entry.Name()}
		n := node{name: entry.Name(), device: dir.text("ibdev"), port: ib.Port(dir.number("port"))}
		if strings.HasPrefix(n.name, "umad") && dir.err == nil {
			gid, _ := ib.ParseGID(n.sysfs(h).text("gids/0")) // a port may have none
			n.guid = gid.GUID()
			nodes = append(nodes, n)
		}
	}
	devices, _ := h.Devices()    // whose order is the host's preference
	place := func(n node) uint { // a device that is not listed comes last
		return uint(slices.IndexFunc(devices, func(d host.Device) bool { return d.Name == n.device }))
	}
	slices.SortFunc(nodes, func(a, b node) int { // mlx5_2 comes before mlx5_10
		return cmp.Or(cmp.Compare(place(a), place(b)), len(a.device)-len(b.device), cmp.Compare(a.device, b.device), cmp.Compare(a.port, b.port))
	})
	return nodes
}

// pair returns the nodes that have QP 0 and QP 1 of n's port. Usually both are n.
//
// A multi-plane ConnectX-8 has only QP 1. QP 0 is on a second device, such as
// smi0, which has a port for each plane. All share the port's GUID, and the side
// with QP 1 has IsSMDisabled (rdma-core's umad_get_smi_gsi_pairs).
func (n node) pair(h host.Host, all []node) (qp0, qp1 node) {
	var planes []node
	for _, other := range all {
		switch {
		case n.guid == 0 || other.guid != n.guid:
		case mad.Capabilities(other.sysfs(h).number("cap_mask"))&mad.IsSMDisabled != 0:
			qp1 = other
		default:
			planes = append(planes, other)
		}
	}
	switch {
	case qp1 == node{} || planes == nil:
		return n, n
	case slices.Contains(planes, n):
		return n, qp1
	}
	return slices.MaxFunc(planes, func(a, b node) int { return a.rank(h) - b.rank(h) }), n
}

// rank says how good a default n is.
func (n node) rank(h host.Host) int {
	switch status, err := n.status(h); {
	case err != nil:
		return 0
	case status.Layer == ib.Ethernet:
		return 1
	case status.State == ib.PortDown:
		return 2
	}
	return 3
}

// sysfsDir reads the files of one folder, and keeps the first error.
type sysfsDir struct {
	fs   fs.FS
	path string
	err  error
}

func (d *sysfsDir) text(name string) string {
	content, err := fs.ReadFile(d.fs, d.path+"/"+name)
	d.err = cmp.Or(d.err, err)
	return strings.TrimSpace(string(content))
}

// number reads 12, 0xc, or the 4 of "4: ACTIVE".
func (d *sysfsDir) number(name string) uint64 {
	digits, _, _ := strings.Cut(d.text(name), ":")
	n, err := strconv.ParseUint(digits, 0, 32)
	d.err = cmp.Or(d.err, err)
	return n
}
