//go:build !linux

package vfiouser

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// Supported says whether this system can share memory and eventfds with a client.
const Supported = false

func receive(*net.UnixConn, []byte) (int, []*os.File, error) { return 0, nil, errors.ErrUnsupported }

func mapFile(*os.File, uint64, uint64, bool) ([]byte, syscall.Errno) { return nil, syscall.ENOTSUP }

func unmapFile([]byte) {}

func signal(*os.File) {}
