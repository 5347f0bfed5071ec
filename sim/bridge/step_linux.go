//go:build amd64 || arm64

package bridge

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// The steps that containers and distributions are known to forbid.
const (
	stepNamespaces = "create user and mount namespaces"
	stepPrivate    = "make the mount namespace private"
	stepFilter     = "load a seccomp filter with a listener"
	stepMemory     = "reach the program's memory"
)

const stepExecute = "execute the program"

// stepError says which step of starting a program failed.
type stepError struct {
	step  string
	errno unix.Errno
}

func refused(step string, err error) *stepError {
	e := &stepError{step: step, errno: unix.EIO}
	errors.As(err, &e.errno)
	return e
}

func (e *stepError) Unwrap() error { return e.errno }

func (e *stepError) Error() string {
	text := fmt.Sprintf("%s: %v", e.step, e.errno)
	if hint := e.hint(); hint != "" {
		text += " (" + hint + ")"
	}
	return text
}

func (e *stepError) hint() string {
	switch {
	case e.step == stepNamespaces && e.errno == unix.ENOSPC:
		return "raise the sysctls user.max_user_namespaces and user.max_mnt_namespaces"
	case e.step == stepNamespaces:
		return "see the sysctl kernel.unprivileged_userns_clone, or the container's seccomp profile"
	case e.step == stepPrivate:
		return "see the sysctl kernel.apparmor_restrict_unprivileged_userns, or the container's AppArmor profile"
	case e.step == stepFilter && e.errno == unix.EBUSY:
		return "this process has a listener already; runs do not nest"
	case e.step == stepFilter && e.errno == unix.EINVAL:
		return "Linux 5.19 or later is needed"
	case e.step == stepFilter:
		return "see the container's seccomp profile"
	case e.step == stepMemory:
		return "see the sysctl kernel.yama.ptrace_scope, or the container's seccomp profile"
	}
	return ""
}

// encode and decodeStep carry the error from the stage to Run.
func (e *stepError) encode() []byte {
	return append(binary.NativeEndian.AppendUint16(nil, uint16(e.errno)), e.step...)
}

func decodeStep(message []byte) *stepError {
	return &stepError{step: string(message[2:]), errno: unix.Errno(binary.NativeEndian.Uint16(message))}
}
