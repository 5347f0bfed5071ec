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

// members finds the processes of a run by its user namespace.
type members struct {
	namespace *os.File // held open so that no other gets its number
	spared    []int

	counted time.Time // when zombies was
	zombies []int
}

// membersWith returns the run to which a process belongs, less some of its processes.
func membersWith(pid int, spared ...int) (members, error) {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", pid))
	return members{namespace: namespace, spared: spared}, err
}

// ownMembers returns the other processes of this one's run.
func ownMembers(spared ...int) (members, error) {
	return membersWith(os.Getpid(), append(spared, os.Getpid())...)
}

func (m *members) list() (pids []int) {
	ours, _ := m.namespace.Stat()
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && !slices.Contains(m.spared, pid) && inNamespace(pid, ours) {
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

// signalAll signals every process.
func (m *members) signalAll(signal os.Signal) {
	ours, _ := m.namespace.Stat()
	for _, pid := range m.list() {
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
func (m *members) onlyZombies() bool {
	if time.Since(m.counted) < censusInterval {
		return false
	}
	before := m.zombies
	m.counted, m.zombies = time.Now(), m.list()
	if slices.ContainsFunc(m.zombies, isAlive) {
		m.zombies = nil
	}
	return len(before) > 0 && slices.Equal(before, m.zombies)
}

// isAlive counts threads too, since the first may end before the others.
func isAlive(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return !strings.Contains(string(status), "\nState:\tZ") || procField(status, "Threads", 10) > 1
}

// killAll returns when two counts in a row have found no process alive.
func (m *members) killAll() {
	for empty := 0; empty < 2; time.Sleep(sweepInterval) {
		empty++
		if slices.ContainsFunc(m.list(), isAlive) {
			empty = 0
			m.signalAll(os.Kill)
		}
	}
}
