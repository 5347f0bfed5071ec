package check_test

import (
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
)

// hack/bench-bringup compares the whole command with bringing the fabric up.
func BenchmarkFatTree24(b *testing.B) {
	fabric := must(sim.New(sim.Config{Topology: generate("fattree:24")}))
	defer fabric.Close()
	port := must(umad.Open(fabric.Host(0), umad.Config{}))
	defer port.Close()
	read := func() *snapshot.Snapshot {
		return must(snapshot.Read(b.Context(), port, snapshot.Config{Interval: time.Millisecond}))
	}
	s := read()
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			read()
		}
	})
	b.Run("judge", func(b *testing.B) {
		for b.Loop() {
			check.Fabric(s, s)
		}
	})
}
