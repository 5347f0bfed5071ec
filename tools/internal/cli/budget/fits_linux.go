package budget

import "golang.org/x/sys/unix"

// canMap reports whether the kernel would give the process n more bytes. No page is touched.
func canMap(n int) bool {
	probe, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return err == nil && unix.Munmap(probe) == nil
}
