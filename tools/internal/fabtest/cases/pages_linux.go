package cases

import "golang.org/x/sys/unix"

// dropPages unmaps the pages of b, which must be its alone. The next touch finds new ones, of zeros.
func dropPages(b []byte) error { return unix.Madvise(b, unix.MADV_DONTNEED) }
