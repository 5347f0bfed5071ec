//go:build !linux || !(amd64 || arm64)

package bridge

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
)

func run(context.Context, *exec.Cmd, Config) error {
	return fmt.Errorf("running programs on the simulator needs Linux on amd64 or arm64, and this is %s/%s: %w",
		runtime.GOOS, runtime.GOARCH, errors.ErrUnsupported)
}
