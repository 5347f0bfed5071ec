package abi

import "syscall"

// linuxErrnos gives Linux's number for the errors that travel inside ABI bytes:
// the status of a MAD or of an rdma_cm event.
var linuxErrnos = map[syscall.Errno]uint32{
	syscall.EPERM: 1, syscall.ENOENT: 2, syscall.EINTR: 4, syscall.EIO: 5, syscall.ENXIO: 6,
	syscall.EAGAIN: 11, syscall.ENOMEM: 12, syscall.EACCES: 13, syscall.EFAULT: 14, syscall.EBUSY: 16,
	syscall.ENODEV: 19, syscall.EINVAL: 22, syscall.ENOSPC: 28, syscall.ENODATA: 61,
	syscall.EOPNOTSUPP: 95, syscall.EAFNOSUPPORT: 97, syscall.EADDRINUSE: 98, syscall.EADDRNOTAVAIL: 99,
	syscall.ENETDOWN: 100, syscall.ENETUNREACH: 101, syscall.ENETRESET: 102, syscall.ECONNABORTED: 103,
	syscall.ECONNRESET: 104, syscall.ETIMEDOUT: 110, syscall.ECONNREFUSED: 111, syscall.EHOSTUNREACH: 113,
	syscall.ECANCELED: 125,
}

// ErrnoNumber returns Linux's number for an error, for use inside ABI bytes.
func ErrnoNumber(err syscall.Errno) uint32 {
	if n, ok := linuxErrnos[err]; ok {
		return n
	}
	return uint32(err)
}

// Errno returns this system's error for a number found inside ABI bytes.
func Errno(number uint32) syscall.Errno {
	for err, n := range linuxErrnos {
		if n == number {
			return err
		}
	}
	return syscall.Errno(number)
}
