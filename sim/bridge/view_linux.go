//go:build amd64 || arm64

package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
)

const (
	nodePermissions = 0o666
	// countersLag is how old the counters in sysfs may be while traffic flows.
	countersLag = 100 * time.Millisecond
)

// node is a simulated device node. In its place the program's /dev has a
// socket, so that an open which the filter does not select fails.
type node struct {
	kernel.Node
	inode inode
}

func (n *node) name() string { return path.Base(n.Path) }

// view keeps the program's /dev/infiniband and /sys/class like the simulated kernel's.
type view struct {
	*machine.Machine
	child *child

	nodes map[string]*node  // by name
	shown map[string]string // the text of each file below /sys/class

	stale      bool
	renderedAt time.Time
	fabricTime time.Duration // when it was rendered
	err        error
}

// update renders what may have changed, and returns the first failure so far.
func (v *view) update() error {
	if v.stale || v.Clock.Now() != v.fabricTime && time.Since(v.renderedAt) > countersLag {
		v.render()
	}
	return v.err
}

func (v *view) render() {
	v.stale, v.renderedAt, v.fabricTime = false, time.Now(), v.Clock.Now()
	var err error
	if v.nodes == nil { // listsNewestFirst needs them
		err = v.renderNodes()
	}
	// As under udev, a new device has all of its sysfs by the time that its node appears.
	if err = errors.Join(err, v.renderClasses(), v.renderNodes()); err != nil && v.err == nil {
		v.err = fmt.Errorf("update the program's /dev and /sys: %w", err)
	}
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
		err = cmp.Or(err, v.child.nodes.Remove(name))
	}
	return err
}

func (v *view) createNode(name string) error {
	dir, err := v.child.nodes.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	place := path.Join(ownFD(int(dir.Fd())), name)
	if err := unix.Mknod(place, unix.S_IFSOCK, 0); err != nil {
		return err
	}
	v.nodes[name].inode, err = inodeAt(place)
	return cmp.Or(err, os.Chmod(place, nodePermissions))
}

func (v *view) renderClasses() (err error) {
	old := v.shown
	v.shown = make(map[string]string, len(old))
	var changed []string
	v.Kernel.Sysfs().Walk(func(name, text string) {
		name, isClass := strings.CutPrefix(name, "class/")
		if !isClass {
			return
		}
		if before, exists := old[name]; !exists || before != text {
			changed = append(changed, name)
		}
		v.shown[name] = text
		delete(old, name)
	})
	// A program's default device is the first that readdir gives it, so
	// directories are made in the order that puts mlx5_0 there.
	slices.Sort(changed)
	if len(changed) == len(v.shown) && v.listsNewestFirst() {
		slices.Reverse(changed)
	}
	for _, name := range changed {
		err = cmp.Or(err, v.show(name, v.shown[name]))
	}
	for name := range old {
		// A directory goes with its last file.
		for strings.Contains(name, "/") && v.child.classes.Remove(name) == nil {
			name = path.Dir(name)
		}
	}
	return err
}

// listsNewestFirst reports the order of a tmpfs, which differs between kernels.
func (v *view) listsNewestFirst() bool {
	dir, err := v.child.nodes.Open(".")
	if err != nil {
		return false
	}
	defer dir.Close()
	first, _ := dir.Readdirnames(1)
	return !slices.Contains(first, path.Base(v.Kernel.Nodes()[0].Path))
}

// show replaces a file in one step, so that a reader never finds it empty.
func (v *view) show(name, text string) error {
	const draft = ".draft"
	root := v.child.classes
	if err := root.WriteFile(draft, []byte(text), 0o444); err != nil {
		return err
	}
	err := root.Rename(draft, name)
	if errors.Is(err, os.ErrNotExist) {
		err = cmp.Or(root.MkdirAll(path.Dir(name), 0o755), root.Rename(draft, name))
	}
	return err
}
