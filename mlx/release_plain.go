//go:build amd64 && !race

package mlx

// storeRelease stores v after every earlier access. On amd64 any store does,
// and sync/atomic would add the cost of a full barrier.
func storeRelease(p *uint32, v uint32) { *p = v }

// showRelease and showAcquire are for the race detector alone.
func showRelease(*uint32, uint32) {}
func showAcquire(*uint32)         {}
