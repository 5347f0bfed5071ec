//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// child is a program in its namespaces, with all that it starts.
type child struct {
	cmd     *exec.Cmd
	control int // to the stage

	listener       int
	nodes, classes *os.Root // its /dev/infiniband and /sys/class
	namespace      *os.File // held open so that no other gets its number

	reaped  atomic.Bool // the program itself has been waited for
	counted time.Time   // when zombies was
	zombies []int
}

// launch starts cmd as far as the point before the program is executed. The
// child dies with the calling thread.
func launch(cmd *exec.Cmd) (*child, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, refused("create a socket pair", err)
	}
	c := &child{cmd: cmd, control: ends[0], listener: -1}
	if err := startStage(cmd, os.NewFile(uintptr(ends[1]), "control")); err != nil {
		c.close()
		return nil, err
	}
	if err := c.takeOver(); err != nil {
		c.abort()
		c.close()
		return nil, err
	}
	return c, nil
}

func startStage(cmd *exec.Cmd, control *os.File) error {
	defer control.Close()
	path, args, files, attr := cmd.Path, cmd.Args, cmd.ExtraFiles, cmd.SysProcAttr
	defer func() { cmd.Path, cmd.Args, cmd.ExtraFiles, cmd.SysProcAttr = path, args, files, attr }()

	// Start would report a bad directory with the errno alone.
	if _, err := os.Stat(cmd.Dir); cmd.Dir != "" && err != nil {
		return err
	}
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{stageName, strconv.Itoa(3 + len(files)), path}, args...)
	if len(args) == 0 {
		cmd.Args = append(cmd.Args, path)
	}
	cmd.ExtraFiles = append(slices.Clone(files), control)
	cmd.SysProcAttr = withNamespaces(attr)
	err := cmd.Start()
	if _, ok := errors.AsType[unix.Errno](err); ok {
		return refused(stepNamespaces, err)
	}
	return err
}

func withNamespaces(given *syscall.SysProcAttr) *syscall.SysProcAttr {
	var attr syscall.SysProcAttr
	if given != nil {
		attr = *given
	}
	attr.Cloneflags |= unix.CLONE_NEWUSER | unix.CLONE_NEWNS
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN} // or only root could mount after the exec
	attr.Pdeathsig = unix.SIGKILL
	attr.UidMappings, attr.GidMappings = identity("uid_map", os.Geteuid()), identity("gid_map", os.Getegid())
	setgroups, _ := os.ReadFile("/proc/self/setgroups")
	attr.GidMappingsEnableSetgroups = os.Geteuid() == 0 && string(setgroups) == "allow\n"
	return &attr
}

// identity maps a user's own ID to itself. Root keeps every ID that it has, and
// so its access to other users' files.
func identity(file string, own int) []syscall.SysProcIDMap {
	text, err := os.ReadFile("/proc/self/" + file)
	if err != nil || os.Geteuid() != 0 {
		return []syscall.SysProcIDMap{{ContainerID: own, HostID: own, Size: 1}}
	}
	var ranges []syscall.SysProcIDMap
	for line := range strings.Lines(string(text)) {
		var first, outside, size int
		if _, err := fmt.Sscan(line, &first, &outside, &size); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: size})
		}
	}
	return ranges
}

// hear returns the descriptors in the stage's next message, or the failure that
// it reports. There are neither once the stage has ended.
func (c *child) hear() ([]int, error) {
	message, rights := make([]byte, 2*unix.PathMax), make([]byte, unix.CmsgSpace(3*4))
	n, rightsLength, _, _, err := unix.Recvmsg(c.control, message, rights, unix.MSG_CMSG_CLOEXEC)
	switch {
	case err != nil:
		return nil, refused("hear from the child", err)
	case n > 1:
		return nil, decodeStep(message[:n])
	}
	controls, err := unix.ParseSocketControlMessage(rights[:rightsLength])
	if len(controls) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&controls[0])
}

// takeOver receives the listener and the directories from the stage.
func (c *child) takeOver() error {
	fds, err := c.hear()
	if err != nil {
		return err
	}
	if len(fds) != 3 {
		return errors.New("the child ended while it prepared its namespaces")
	}
	var errNodes, errClasses error
	c.listener = fds[0]
	c.nodes, errNodes = openRoot(fds[1])
	c.classes, errClasses = openRoot(fds[2])
	if err := errors.Join(errNodes, errClasses); err != nil {
		return refused("open the child's /dev and /sys/class", err)
	}
	if err := probeMemory(c.cmd.Process.Pid); err != nil {
		return refused(stepMemory, err)
	}
	c.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/user", c.cmd.Process.Pid))
	return err
}

func openRoot(fd int) (*os.Root, error) {
	defer unix.Close(fd)
	return os.OpenRoot(ownFD(fd))
}

// ownFD returns the path by which a descriptor's file can be opened anew.
func ownFD(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// execute lets the stage become the program.
func (c *child) execute() error {
	if err := unix.Sendmsg(c.control, []byte{0}, nil, nil, unix.MSG_NOSIGNAL); err != nil {
		return refused("start the program", err)
	}
	_, err := c.hear()
	if failed, ok := errors.AsType[*stepError](err); ok && failed.step == stepExecute {
		return &exec.Error{Name: c.cmd.Path, Err: failed.errno}
	}
	return err
}

// abort ends a child that has not become the program.
func (c *child) abort() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

func (c *child) close() {
	_ = unix.Close(c.control)
	_ = unix.Close(c.listener)
	_ = c.namespace.Close()
	for _, root := range []*os.Root{c.nodes, c.classes} {
		if root != nil {
			_ = root.Close()
		}
	}
}
