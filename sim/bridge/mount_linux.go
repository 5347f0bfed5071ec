//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	nodeDir  = "/dev/infiniband"
	classDir = "/sys/class"
	// realDev is where the program still finds the machine's own /dev.
	realDev = ".real"
)

// coverDirectories replaces /dev and /sys/class, in this mount namespace alone,
// by copies in memory that lack the machine's RDMA devices. Being mounts, they
// vanish with the last process, however the run ends.
func coverDirectories() *stepError {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return refused(stepPrivate, err)
	}
	wholeDev, err := cloneTree("/dev")
	if err != nil {
		return refused("bind /dev", err)
	}
	for _, dir := range []string{"/dev", classDir} {
		if err := cover(dir); err != nil {
			return err
		}
	}
	// A ptmx that is bound by itself cannot find the pts beside it.
	err = errors.Join(
		attach(wholeDev, "/dev/"+realDev, true),
		os.Symlink(realDev+"/ptmx", "/dev/ptmx"),
		os.Mkdir(nodeDir, 0o755))
	if err != nil {
		return refused("fill the private /dev", err)
	}
	return nil
}

func cover(dir string) *stepError {
	covered, err := os.Open(dir)
	if err != nil {
		return refused("open "+dir, err)
	}
	defer covered.Close()
	if err := unix.Mount("doorbell", dir, "tmpfs", unix.MS_NOSUID, "mode=755"); err != nil {
		return refused("mount a tmpfs on "+dir, err)
	}
	return mirror(fmt.Sprintf("/proc/self/fd/%d", covered.Fd()), dir)
}

// mirror makes the entries of one directory appear in another.
func mirror(from, to string) *stepError {
	entries, err := os.ReadDir(from)
	if err != nil {
		return refused("list "+to, err)
	}
	for _, entry := range entries {
		name := entry.Name()
		source, target := path.Join(from, name), path.Join(to, name)
		switch {
		case strings.HasPrefix(name, "infiniband"), name == "rdma_cm", name == realDev, target == "/dev/ptmx":
			continue
		case target == classDir+"/misc": // rdma_cm joins the real entries there
			if err = os.Mkdir(target, 0o755); err == nil {
				if failed := mirror(source, target); failed != nil {
					return failed
				}
			}
		case entry.Type() == fs.ModeSymlink:
			err = copyLink(source, target)
		default:
			err = bind(source, target, entry.IsDir())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // a device may be unplugged meanwhile
			return refused("bind "+target, err)
		}
	}
	return nil
}

func copyLink(source, target string) error {
	text, err := os.Readlink(source)
	if err != nil {
		return err
	}
	return os.Symlink(text, target)
}

func bind(source, target string, isDir bool) error {
	tree, err := cloneTree(source)
	if err != nil {
		return err
	}
	return attach(tree, target, isDir)
}

func cloneTree(name string) (int, error) {
	return unix.OpenTree(unix.AT_FDCWD, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
}

// attach mounts a cloned tree on a new file or directory, and closes it.
func attach(tree int, target string, isDir bool) (err error) {
	defer unix.Close(tree)
	if isDir {
		err = unix.Mkdir(target, 0o755)
	} else {
		err = unix.Mknod(target, unix.S_IFREG, 0)
	}
	if err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
