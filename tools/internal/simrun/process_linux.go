package simrun

import (
	"os"

	"golang.org/x/sys/unix"
)

// inheritedFiles returns the descriptors from 3 on that this process was given,
// up to the first gap. The bridge borrows the next number, and those beyond it
// reach the program by themselves.
func inheritedFiles() []*os.File {
	var files []*os.File
	for fd := uintptr(3); ; fd++ {
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return files
		}
		// A copy, since an os.File closes its descriptor when it is collected.
		copied, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, int(fd))
		if err != nil {
			return files
		}
		files = append(files, os.NewFile(uintptr(copied), "inherited"))
	}
}
