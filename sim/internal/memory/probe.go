//go:build !race

package memory

import "sync/atomic"

// probeWrite changes nothing, even under a program that writes at the same time.
func probeWrite(word *uint32) { atomic.AddUint32(word, 0) }
