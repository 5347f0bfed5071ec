//go:build amd64 || arm64

package prefetch

import "unsafe"

// fetch asks for each 64-byte line that holds one of the n bytes at p.
//
//go:noescape
func fetch(p unsafe.Pointer, n uintptr)
