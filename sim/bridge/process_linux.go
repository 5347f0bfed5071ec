//go:build amd64 || arm64

package bridge

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// process is one address space. An exec makes a new one.
type process struct {
	kernel.Process
	id     int
	memory int // -1 once the address space is gone
	dma    *dma
}

// gone reports whether the address space has ended. While it lasts, reading
// its first page is an error; afterwards there is nothing to read.
func (p *process) gone() bool {
	if n, err := unix.Pread(p.memory, make([]byte, 1), 0); n == 0 && err == nil {
		p.close()
	}
	return p.memory < 0
}

func (p *process) close() {
	_ = unix.Close(p.memory)
	p.memory = -1
}

// borrow returns a copy of one of the process's descriptors.
func (p *process) borrow(fd int) (int, error) {
	handle, err := unix.PidfdOpen(p.id, 0)
	if err != nil {
		return 0, err
	}
	defer unix.Close(handle)
	return unix.PidfdGetfd(handle, fd, 0)
}

// processOf returns the process that makes a call.
func (s *server) processOf(c *call) (*process, error) {
	if p := s.threads[c.thread]; p != nil && !p.gone() {
		return p, nil
	}
	status, err := os.ReadFile(c.proc("status"))
	if err != nil {
		return nil, err
	}
	id := int(procField(status, "Tgid", 10))
	p := s.processes[id]
	if p == nil || p.gone() {
		p = &process{id: id, dma: &s.dma, Process: kernel.Process{FrontEnd: s, ID: id}}
		if p.memory, err = openMemory(int(c.thread)); err != nil {
			return nil, err
		}
		s.processes[id] = p
	}
	p.NetRaw = procField(status, "CapEff", 16)&(1<<unix.CAP_NET_RAW) != 0
	s.threads[c.thread] = p
	return p, nil
}

// memlock returns how much a process may register. The limit that a run
// inherits is often tiny and takes root to raise, and nothing is really pinned,
// so only a limit that was lowered inside the run counts.
func memlock(pid int) uint64 {
	var own, its unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &own) != nil || unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &its) != nil || its.Cur >= own.Cur {
		return host.Unlimited
	}
	return its.Cur
}

// forgetProcesses drops those that have ended, and all that is known of
// threads, whose IDs may be used again.
func (s *server) forgetProcesses() {
	if len(s.threads) == 0 { // no call has come, so no process was added
		return
	}
	clear(s.threads)
	for id, p := range s.processes {
		if p.gone() {
			delete(s.processes, id)
		}
	}
}
