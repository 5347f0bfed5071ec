//go:build amd64 || arm64

package bridge

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	nodeDir = "/dev/infiniband"
	sysDir  = "/sys"
	// runDir holds what the run's programs need of doorbell.
	runDir   = "/dev/.doorbell"
	emptyDir = runDir + "/empty"
	// realDev is where the program still finds the machine's own /dev.
	realDev = ".real"

	hostsFile       = "/etc/hosts"
	nameServiceFile = "/etc/nsswitch.conf"
)

// covered are the directories of /sys that are replaced by copies in memory.
var covered = []string{"class", "devices", "bus"}

// isMerged reports whether a directory below those has both real and simulated entries.
func isMerged(name string) bool {
	return slices.Contains([]string{"class/misc", "bus/pci", "bus/pci/devices", "bus/pci/drivers"}, name)
}

// isHidden reports whether a real file gives way to a simulated one.
func isHidden(name string) bool {
	base := path.Base(name)
	return strings.HasPrefix(base, "infiniband") || base == "rdma_cm" || slices.Contains([]string{
		"/dev/" + realDev, "/dev/ptmx", "/sys/class/net", "/sys/bus/pci/drivers/mlx5_core", "/sys/bus/pci/drivers/efa", "/sys/bus/pci/drivers/pcieport",
	}, name)
}

// coverDev replaces /dev, in this mount namespace alone, by a copy in memory that
// lacks the machine's RDMA devices. Being a mount, it vanishes with the last
// process, however the run ends.
func coverDev() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return refused(stepPrivate, err)
	}
	wholeDev, err := cloneTree("/dev")
	if err != nil {
		return refused("bind /dev", err)
	}
	if err := cover("/dev"); err != nil {
		return err
	}
	// A ptmx that is bound by itself cannot find the pts beside it.
	return refused("fill the private /dev", errors.Join(
		attach(wholeDev, "/dev/"+realDev, true),
		os.Symlink(realDev+"/ptmx", "/dev/ptmx"),
		os.Mkdir(nodeDir, 0o755),
		os.Mkdir(runDir, 0o755),
		os.Mkdir(emptyDir, 0o555)))
}

// mountHost gives the calling thread's mount namespace what one host has for itself.
func mountHost(name string, isLogin, realInterfaces bool) error {
	const interfaceDir = "/sys/class/net"
	interfaces, errInterfaces := cloneTree(interfaceDir)
	if errInterfaces == nil && !realInterfaces {
		_ = unix.Close(interfaces)
	}
	err := mountMemory(nodeDir, "mode=755")
	for _, dir := range covered {
		err = errors.Join(err, cover(path.Join(sysDir, dir)))
	}
	if errInterfaces == nil && realInterfaces {
		err = errors.Join(err, refused("bind "+interfaceDir, attach(interfaces, interfaceDir, true)))
	}
	err = errors.Join(err,
		replace(hostsFile, path.Join(runDir, path.Base(hostsFile))),
		replace(nameServiceFile, path.Join(runDir, path.Base(nameServiceFile))),
		replace("/var/run/nscd/socket", os.DevNull)) // which would answer with the machine's names
	if isLogin {
		return err
	}
	// Libraries take one boot ID for one machine, and then share memory.
	id := make([]byte, 16)
	_, _ = rand.Read(id) // which never fails
	bootID := fmt.Sprintf("%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	return errors.Join(err,
		mountMemory("/dev/shm", "mode=1777"),
		replaceText("/proc/sys/kernel/random/boot_id", bootID),
		replaceText("/etc/hostname", name))
}

// mountMemory puts an empty file system on a directory, if the machine has that.
func mountMemory(dir, options string) error {
	if err := unix.Mount("doorbell", dir, "tmpfs", unix.MS_NOSUID, options); !errors.Is(err, fs.ErrNotExist) {
		return refused("mount a tmpfs on "+dir, err)
	}
	return nil
}

// replace shows one file in place of another, if the machine has that.
func replace(target, source string) error {
	if err := unix.Mount(source, target, "", unix.MS_BIND, ""); !errors.Is(err, fs.ErrNotExist) {
		return refused("replace "+target, err)
	}
	return nil
}

func replaceText(target, line string) error {
	source := path.Join(runDir, "draft") // the keeper boots one host at a time
	if err := os.WriteFile(source, []byte(line+"\n"), 0o444); err != nil {
		return refused("replace "+target, err)
	}
	defer os.Remove(source)
	return replace(target, source)
}

func openDir(name string) (int, error) { return unix.Open(name, unix.O_DIRECTORY|unix.O_CLOEXEC, 0) }

// cover replaces a directory by a copy in memory.
func cover(dir string) error {
	original, err := openDir(dir)
	if err != nil {
		return refused("open "+dir, err)
	}
	defer unix.Close(original)
	if err := mountMemory(dir, "mode=755"); err != nil {
		return err
	}
	return mirror(ownFD(original), dir)
}

// mirror makes the entries of one directory appear in another.
func mirror(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return refused("list "+to, err)
	}
	for _, entry := range entries {
		source, target := path.Join(from, entry.Name()), path.Join(to, entry.Name())
		switch {
		case isHidden(target):
			continue
		case isMerged(strings.TrimPrefix(target, sysDir+"/")):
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
