package bridge

import "golang.org/x/sys/unix"

const (
	auditArch = unix.AUDIT_ARCH_AARCH64
	sysOpen   = 1 << 24 // there is none, and no call has this number
)
