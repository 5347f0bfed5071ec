//go:build !linux || !(amd64 || arm64)

package bridge

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
)

var errUnsupported = fmt.Errorf("running programs on the simulator needs Linux on amd64 or arm64, and this is %s/%s: %w",
	runtime.GOOS, runtime.GOARCH, errors.ErrUnsupported)

func run(context.Context, *exec.Cmd, Config) error { return errUnsupported }

func on(string, []string) (int, error) { return 0, errUnsupported }

func inject(string) error { return errUnsupported }
