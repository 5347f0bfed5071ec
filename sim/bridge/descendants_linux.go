//go:build amd64 || arm64

package bridge

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// censusInterval is how often orphans are looked for, which reads all of /proc.
const censusInterval = time.Second

// descendants returns the IDs of the processes in the child's user namespace.
func (c *child) descendants() (pids []int) {
	ours, _ := c.namespace.Stat()
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && inNamespace(pid, ours) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// inNamespace reports whether a process's user namespace is ours, or lies inside it.
func inNamespace(pid int, ours fs.FileInfo) bool {
	link := fmt.Sprintf("/proc/%d/ns/user", pid)
	fd, err := unix.Open(link, unix.O_CLOEXEC, 0)
	for err == nil {
		namespace := os.NewFile(uintptr(fd), link)
		defer namespace.Close()
		if info, _ := namespace.Stat(); os.SameFile(info, ours) {
			return true
		}
		fd, err = unix.IoctlRetInt(fd, unix.NS_GET_PARENT)
	}
	return false
}

// signalAll signals the program and all that it has started.
func (c *child) signalAll(signal os.Signal) {
	ours, _ := c.namespace.Stat()
	for _, pid := range c.descendants() {
		// The handle is taken between two looks, so it is not that of a reused ID.
		p, _ := os.FindProcess(pid)
		if inNamespace(pid, ours) {
			_ = p.Signal(signal) // it may have ended
		}
		_ = p.Release()
	}
}

// onlyZombies reports whether all that is left has ended but was never waited
// for, as in a container whose first process is no init. Older kernels, such as
// 6.1, keep the listener open for a zombie. Two counts must agree, because a
// process may fork and end in the middle of one.
func (c *child) onlyZombies() bool {
	if !c.reaped.Load() || time.Since(c.counted) < censusInterval {
		return false
	}
	before := c.zombies
	c.counted, c.zombies = time.Now(), c.descendants()
	if slices.ContainsFunc(c.zombies, isAlive) {
		c.zombies = nil
	}
	return len(before) > 0 && slices.Equal(before, c.zombies)
}

// isAlive counts threads too, since the first may end before the others.
func isAlive(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return !strings.Contains(string(status), "\nState:\tZ") || procField(status, "Threads", 10) > 1
}

// awaitEnd returns when the last process under the filter has ended.
func (c *child) awaitEnd() {
	for hangUp := []unix.PollFd{{Fd: int32(c.listener)}}; hangUp[0].Revents&unix.POLLHUP == 0 && !c.onlyZombies(); {
		time.Sleep(sweepInterval)
		_, _ = unix.Poll(hangUp, 0)
	}
}
