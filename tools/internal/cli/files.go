package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// WriteWhole replaces a file only with a whole new one, since the old one may be
// the only record of the healthy fabric.
func WriteWhole(flag, name string, write func(io.Writer) error) error {
	target, err := filepath.EvalSymlinks(name)
	if err != nil {
		target = name
	}
	written := fmt.Sprintf("%s.%d.part", target, os.Getpid())
	permissions := os.FileMode(0o666)
	if info, err := os.Stat(name); err == nil {
		permissions = info.Mode().Perm()
		if !info.Mode().IsRegular() { // a pipe or a device
			target, written = name, name
		}
	}
	file, err := os.OpenFile(written, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, permissions)
	if err != nil {
		return fmt.Errorf("%s %s: %w", flag, name, errors.Unwrap(err))
	}
	err = errors.Join(write(file), file.Close())
	if written != target {
		defer os.Remove(written)
		if err == nil {
			err = os.Rename(written, target)
		}
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", flag, name, err)
	}
	return nil
}

// SameFile reports whether two names lead to one file.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return filepath.Clean(a) == filepath.Clean(b) || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
