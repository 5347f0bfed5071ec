//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// child is a program in its namespaces, with all that it starts.
type child struct {
	cmd     *exec.Cmd
	control channel // to the stage
	members
	reaped atomic.Bool // the program itself has been waited for

	runDir int // the descriptor of its /dev/.doorbell

	keeper   *os.Process
	ordering sync.Mutex // never taken before the fabric's lock
	orders   channel
}

// launch starts cmd as far as the point where its keeper waits for a plan. Its
// environment is env. The child dies with the calling thread.
func launch(cmd *exec.Cmd, env []string) (*child, error) {
	if cmd.Err != nil {
		return nil, cmd.Err
	}
	ends, err := socketPair()
	if err != nil {
		return nil, refused("create a socket pair", err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "control")
	defer theirs.Close()
	c := &child{cmd: cmd, runDir: -1}
	if c.control, err = openChannel(ends[0]); err != nil {
		return nil, err
	}
	if err := startStage(cmd, theirs, env); err != nil {
		c.close()
		return nil, err
	}
	_ = theirs.Close() // so that the stage's end is seen
	if err := c.takeOver(); err != nil {
		c.abort()
		c.close()
		return nil, err
	}
	return c, nil
}

func startStage(cmd *exec.Cmd, control *os.File, newEnv []string) error {
	path, args, env, files, attr := cmd.Path, cmd.Args, cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr
	defer func() { cmd.Path, cmd.Args, cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr = path, args, env, files, attr }()

	// Start would report a bad directory with the errno alone.
	if _, err := os.Stat(cmd.Dir); cmd.Dir != "" && err != nil {
		return err
	}
	cmd.Path, cmd.Args = "/proc/self/exe", append([]string{stageName, strconv.Itoa(3 + len(files)), path}, args...)
	if len(args) == 0 {
		cmd.Args = append(cmd.Args, path)
	}
	cmd.Env, cmd.ExtraFiles = newEnv, append(slices.Clone(files), control)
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
	// Without these, only root could mount, make networks, enter namespaces and find every process after the exec.
	attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_CHROOT, unix.CAP_SYS_PTRACE}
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

// takeOver receives the keeper and the run's directory from the stage.
func (c *child) takeOver() error {
	keeper, fds, err := c.control.hear()
	if errors.Is(err, io.EOF) {
		return errors.New("the child ended while it prepared its namespaces")
	} else if err != nil {
		closeAll(fds)
		return err
	}
	c.keeper, _ = os.FindProcess(keeper) // which cannot fail on Linux
	c.runDir = fds[1]
	if c.orders, err = openChannel(fds[0]); err != nil {
		return err
	}
	if err := probeMemory(c.cmd.Process.Pid); err != nil {
		return refused(stepMemory, err)
	}
	c.members, err = membersWith(c.cmd.Process.Pid, keeper)
	return err
}

// order has the keeper do something, and returns the descriptors that it answers with.
func (c *child) order(request any, given ...int) ([]int, error) {
	c.ordering.Lock()
	defer c.ordering.Unlock()
	_, fds, err := c.orders.ask(request, given...)
	if err != nil {
		closeAll(fds)
		fds = nil
	}
	if errors.Is(err, io.EOF) || errors.Is(err, unix.EPIPE) {
		err = fmt.Errorf("the process %s has ended", keeperName)
	}
	return fds, err
}

// ownFD returns the path by which a descriptor's file can be opened anew.
func ownFD(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// execute has the stage enter the login node and become the program. It returns
// the program's listener.
func (c *child) execute(s start, namespaces []int) (listener int, err error) {
	_, fds, err := c.control.ask(s, namespaces...)
	if err != nil {
		return 0, err
	}
	if _, _, err := c.control.hear(); !errors.Is(err, io.EOF) {
		closeAll(fds)
		return 0, asExecError(c.cmd.Path, err)
	}
	return fds[0], nil
}

// abort ends a child that has not become the program.
func (c *child) abort() {
	_ = c.cmd.Process.Kill()
	c.stopKeeper()
	_ = c.cmd.Wait()
}

func (c *child) stopKeeper() {
	if c.keeper != nil && c.keeper.Kill() == nil {
		_, _ = c.keeper.Wait()
	}
}

func (c *child) close() {
	c.stopKeeper()
	_ = unix.Close(c.runDir)
	_ = c.namespace.Close()
	for _, end := range []channel{c.control, c.orders} {
		if end.UnixConn != nil {
			_ = end.Close()
		}
	}
}
