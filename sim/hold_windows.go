package sim

import (
	"os"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Hold implements [kernel.FileHolder]. The descriptor is one of this program's real handles.
func (*process) Hold(fd host.FD) (*os.File, error) {
	self, err := syscall.GetCurrentProcess()
	if err != nil {
		return nil, err
	}
	var held syscall.Handle
	if err := syscall.DuplicateHandle(self, syscall.Handle(fd), self, &held, 0, false, syscall.DUPLICATE_SAME_ACCESS); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(held), "XRC domain"), nil
}
