//go:build race

package mlx

import "sync/atomic"

func storeRelease(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

// The race detector sees neither assembly nor the adapter. These two show it
// that a post comes before its completion: the poster releases the doorbell
// record and the poller acquires it.

func showRelease(record *uint32, v uint32) { publishToDevice(record, v) }
func showAcquire(record *uint32)           { atomic.LoadUint32(record) }
