//go:build amd64 || arm64

package bridge

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

// A file stands in for /proc/PID/mem, and a slice is the model.
func TestBatchesChangeNothingThatCanBeSeen(t *testing.T) {
	const size = 128 << 10
	name, model := filepath.Join(t.TempDir(), "memory"), make([]byte, size)
	file, err := os.Create(name)
	if err != nil || file.Truncate(size) != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var d dma
	p, source := &process{memory: int(file.Fd())}, rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	next := map[bool]uint64{} // where the last read and the last write ended
	access := func() {
		writes, data := random.IntN(2) == 0, make([]byte, []int{4, 256, 1024, 1024, 1024, 1024, 4096}[random.IntN(7)])
		if random.IntN(8) == 0 || next[writes]+uint64(len(data)) > size {
			next[writes] = random.Uint64N(size / 8)
		}
		at := next[writes]
		next[writes] += uint64(len(data))
		if writes {
			_, _ = source.Read(data)
			copy(model[at:], data)
			d.write(p, at, data)
		} else if err := d.read(p, at, size, data); err != nil || !bytes.Equal(data, model[at:next[writes]]) {
			t.Fatalf("a read of %d bytes at %d gives %v, or stale data", len(data), at, err)
		}
	}
	for range 100 {
		d.during(func() bool {
			for range 50 {
				access()
			}
			return true
		})
		if stored, _ := os.ReadFile(name); !bytes.Equal(stored, model) {
			t.Fatal("a write is missing once the fabric has stopped")
		}
	}
}
