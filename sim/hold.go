//go:build !windows

package sim

import (
	"os"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Hold implements [kernel.FileHolder]. The descriptor is one of this program's real ones.
func (*process) Hold(fd host.FD) (*os.File, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	held, err := syscall.Dup(int(fd))
	if err != nil {
		return nil, err
	}
	syscall.CloseOnExec(held)
	return os.NewFile(uintptr(held), "XRC domain"), nil
}
