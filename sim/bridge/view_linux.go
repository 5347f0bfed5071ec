//go:build amd64 || arm64

package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/hostnet"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
)

const nodePermissions = 0o666

// node is a simulated device node. In its place the program's /dev has the
// character device 0:0, which anyone may make and nobody can open. So an open
// that the filter does not select fails.
type node struct {
	kernel.Node
	inode inode
}

func (n *node) name() string { return path.Base(n.Path) }

// entry is a file of sysfs, or a link.
type entry struct {
	text   string
	isLink bool
}

// view keeps a host's /dev/infiniband and /sys like its simulated kernel's.
type view struct {
	*machine.Machine
	nodeDir, sysDir int
	realInterfaces  bool // /sys/class/net is the machine's

	nodes map[string]*node // by name
	shown map[string]entry // by the path below /sys

	counters []string // those of shown that traffic changes
	packets  uint64   // that its ports had counted when it was rendered
}

// board keeps the adapters clear of the machine's PCI addresses, and puts them on its NUMA nodes.
var board = sync.OnceValue(func() kernel.Board {
	b := kernel.Board{PCIDomain: 0xdb}
	dirs, _ := filepath.Glob("/sys/devices/system/node/node[0-9]*")
	for _, dir := range dirs {
		list, _ := os.ReadFile(dir + "/cpulist")
		mask, _ := os.ReadFile(dir + "/cpumap")
		n := kernel.NUMANode{CPUList: strings.TrimSpace(string(list)), CPUMap: strings.TrimSpace(string(mask))}
		if _, err := fmt.Sscanf(path.Base(dir), "node%d", &n.Number); err == nil && n.CPUList != "" {
			b.NUMA = append(b.NUMA, n)
		}
	}
	return b
})

func (v *view) countPackets() (count uint64) {
	for _, device := range v.Kernel.Devices {
		for p := range device.Ports {
			c := &p.Counters
			count += c.XmitPackets + c.RcvPackets + c.RcvErrors + c.XmitDiscards + c.SymbolErrors
		}
	}
	return count
}

func (v *view) render() error {
	v.packets = v.countPackets()
	var err error
	if v.nodes == nil { // listsNewestFirst needs them
		err = v.renderNodes()
	}
	// As under udev, a new device has all of its sysfs by the time that its node appears.
	if err = errors.Join(err, v.renderSysfs(), v.renderNodes()); err != nil {
		return fmt.Errorf("update the program's /dev and /sys: %w", err)
	}
	return nil
}

// renderCounters is render where only traffic has changed anything.
func (v *view) renderCounters() (err error) {
	packets := v.countPackets()
	if packets == v.packets {
		return nil
	}
	v.packets = packets
	sysfs := v.Kernel.Sysfs().FS(new(sync.Mutex)) // the fabric's lock is held
	for _, name := range v.counters {
		if text, failure := fs.ReadFile(sysfs, name); failure == nil && string(text) != v.shown[name].text {
			v.shown[name] = entry{text: string(text)}
			err = cmp.Or(err, v.show(name, v.shown[name], false))
		}
	}
	return err
}

func (v *view) renderNodes() (err error) {
	old := v.nodes
	v.nodes = map[string]*node{}
	for _, n := range v.Kernel.Nodes() {
		name := path.Base(n.Path)
		v.nodes[name] = old[name]
		if old[name] == nil {
			v.nodes[name] = &node{Node: n}
			err = cmp.Or(err, v.createNode(name))
		}
		delete(old, name)
	}
	for name := range old {
		err = cmp.Or(err, unix.Unlinkat(v.nodeDir, name, 0))
	}
	return err
}

func (v *view) createNode(name string) (err error) {
	place := path.Join(ownFD(v.nodeDir), name)
	if err := unix.Mknod(place, unix.S_IFCHR, 0); err != nil {
		return err
	}
	v.nodes[name].inode, err = inodeAt(place)
	return cmp.Or(err, os.Chmod(place, nodePermissions))
}

// entries returns what the program is to see of the simulated sysfs.
func (v *view) entries() map[string]entry {
	all := make(map[string]entry, len(v.shown))
	add := func(name string, e entry) {
		if !strings.HasPrefix(name, "devices/system/") {
			all[name] = e
		}
	}
	v.Kernel.Sysfs().Walk(func(name, text string) { add(name, entry{text: text}) })
	v.Kernel.Sysfs().WalkLinks(func(name, target string) { add(name, entry{target, true}) })
	if !v.realInterfaces {
		const loopbackType, etherType = "772\n", "1\n" // ARPHRD_*
		for name, text := range map[string]string{
			"lo/type": loopbackType, "lo/mtu": "65536\n", "lo/operstate": "unknown\n",
			hostnet.Management + "/type": etherType, hostnet.Management + "/mtu": "1500\n", hostnet.Management + "/operstate": "up\n",
		} {
			all["class/net/"+name] = entry{text: text}
		}
	}
	return all
}

func (v *view) renderSysfs() (err error) {
	old := v.shown
	v.shown, v.counters = v.entries(), v.counters[:0]
	var changed []string
	for name, e := range v.shown {
		if before, exists := old[name]; !exists || before != e {
			changed = append(changed, name)
		}
		if strings.Contains(name, "counters/") {
			v.counters = append(v.counters, name)
		}
		delete(old, name)
	}
	// A program's default device is the first that readdir gives it, so
	// entries are made in the order that puts mlx5_0 there.
	slices.Sort(changed)
	isFirst := old == nil
	if isFirst && v.listsNewestFirst() {
		slices.Reverse(changed)
	}
	for _, links := range []bool{false, true} { // a link comes after what it leads to
		for _, name := range changed {
			if e := v.shown[name]; e.isLink == links {
				err = cmp.Or(err, v.show(name, e, isFirst))
			}
		}
	}
	for name := range old {
		// A directory goes with its last entry, unless the machine has it too.
		for flags := 0; strings.Count(name, "/") > 0 && !isMerged(name) && unix.Unlinkat(v.sysDir, name, flags) == nil; flags = unix.AT_REMOVEDIR {
			name = path.Dir(name)
		}
	}
	return err
}

// listsNewestFirst reports the order of a tmpfs, which differs between kernels.
func (v *view) listsNewestFirst() bool {
	dir, err := os.Open(ownFD(v.nodeDir))
	if err != nil {
		return false
	}
	defer dir.Close()
	first, _ := dir.Readdirnames(1)
	return !slices.Contains(first, path.Base(v.Kernel.Nodes()[0].Path))
}

// show replaces an entry in one step, so that a reader never finds it empty.
// At first there is no reader.
func (v *view) show(name string, e entry, isFirst bool) error {
	var err error
	place := func() error { return v.create(name, e) }
	if !isFirst {
		top, _, _ := strings.Cut(name, "/") // each is a mount of its own
		draft := top + "/.draft"
		err = v.create(draft, e)
		place = func() error { return unix.Renameat(v.sysDir, draft, v.sysDir, name) }
	}
	if err = cmp.Or(err, place()); errors.Is(err, unix.ENOENT) {
		err = cmp.Or(os.MkdirAll(path.Join(ownFD(v.sysDir), path.Dir(name)), 0o755), place())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (v *view) create(name string, e entry) error {
	if e.isLink {
		return unix.Symlinkat(e.text, v.sysDir, name)
	}
	fd, err := unix.Openat(v.sysDir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o444)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(e.text))
	return err
}
