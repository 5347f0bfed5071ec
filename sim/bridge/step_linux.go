//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// The steps that containers and distributions are known to forbid.
const (
	stepNamespaces = "create user and mount namespaces"
	stepPrivate    = "make the mount namespace private"
	stepHost       = "create a host's namespaces"
	stepNetwork    = "set up the hosts' network"
	stepFilter     = "load a seccomp filter with a listener"
	stepMemory     = "reach the program's memory"
)

const stepExecute = "execute the program"

// stepError says which step of starting a program failed. It can cross a channel.
type stepError struct {
	Step   string // empty if Detail says it all
	Errno  unix.Errno
	Detail string
}

func refused(step string, err error) error {
	if err == nil {
		return nil
	}
	e := &stepError{Step: step, Detail: err.Error()}
	if errors.As(err, &e.Errno) && step != stepNetwork {
		e.Detail = e.Errno.Error() // the rest repeats the step
	}
	return e
}

func (e *stepError) Unwrap() error { return e.Errno }

func (e *stepError) Error() string {
	if e.Step == "" {
		return e.Detail
	}
	text := fmt.Sprintf("%s: %s", e.Step, e.Detail)
	if hint := e.hint(); hint != "" {
		text += " (" + hint + ")"
	}
	return text
}

func (e *stepError) hint() string {
	switch {
	case e.Step == stepNamespaces && e.Errno == unix.ENOSPC:
		return "raise the sysctls user.max_user_namespaces and user.max_mnt_namespaces"
	case e.Step == stepNamespaces:
		return "see the sysctl kernel.unprivileged_userns_clone, or the container's seccomp profile"
	case e.Step == stepPrivate:
		return "see the sysctl kernel.apparmor_restrict_unprivileged_userns, or the container's AppArmor profile"
	case e.Step == stepHost && e.Errno == unix.ENOSPC:
		return "raise the sysctls user.max_net_namespaces, user.max_mnt_namespaces, user.max_uts_namespaces and user.max_ipc_namespaces"
	case e.Step == stepNetwork && e.Errno == unix.EOPNOTSUPP:
		return "the kernel needs the veth module and policy routing"
	case e.Step == stepFilter && e.Errno == unix.EBUSY:
		return "this process has a listener already; runs do not nest"
	case e.Step == stepFilter && e.Errno == unix.EINVAL:
		return "Linux 5.19 or later is needed"
	case e.Step == stepFilter:
		return "see the container's seccomp profile"
	case e.Step == stepMemory:
		return "see the sysctl kernel.yama.ptrace_scope, or the container's seccomp profile"
	}
	return ""
}
