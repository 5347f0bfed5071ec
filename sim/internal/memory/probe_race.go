//go:build race

package memory

// probeWrite cannot be atomic under the race detector: see storeMapped.
func probeWrite(word *uint32) { storeMapped(word, *word) }
