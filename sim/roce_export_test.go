package sim

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

// RecordDrops returns a function that gives the text of every drop so far.
func (f *Fabric) RecordDrops() func() []string {
	f.clock.Lock()
	defer f.clock.Unlock()
	var drops []string
	f.network.OnDrop = func(d fabric.Drop) { drops = append(drops, d.String()) }
	return func() []string {
		f.clock.Lock()
		defer f.clock.Unlock()
		return slices.Clone(drops)
	}
}
