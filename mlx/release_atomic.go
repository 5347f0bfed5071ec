//go:build !amd64 && !race

package mlx

import "sync/atomic"

// storeRelease stores v after every earlier access.
func storeRelease(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

// showRelease and showAcquire are for the race detector alone.
func showRelease(*uint32, uint32) {}
func showAcquire(*uint32)         {}
