package kernel

import (
	"slices"
	"syscall"
)

// Kernel is one host's operating system. The zero value has no devices.
type Kernel struct {
	Devices []*Device
	// Board may be set until someone first looks into sysfs.
	Board Board

	nodes []Node
	sysfs Dir

	infiniBandPorts, ethernetPorts int
}

// AddNode creates a device node.
func (k *Kernel) AddNode(n Node) { k.nodes = append(k.nodes, n) }

// RemoveNode deletes a device node. Files that are open stay so.
func (k *Kernel) RemoveNode(path string) {
	k.nodes = slices.DeleteFunc(k.nodes, func(n Node) bool { return n.Path == path })
}

// Nodes lists the device nodes, oldest first.
func (k *Kernel) Nodes() []Node { return k.nodes }

// Open opens a device node.
func (k *Kernel) Open(p *Process, path string) (File, error) {
	for _, n := range k.nodes {
		if n.Path == path {
			return n.Open(p)
		}
	}
	return nil, syscall.ENOENT
}

// Sysfs returns the root of /sys, for drivers to add to.
func (k *Kernel) Sysfs() *Dir { return &k.sysfs }
