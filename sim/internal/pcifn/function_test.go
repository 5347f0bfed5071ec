package pcifn

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/vfiouser"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Where the rig's driver keeps things. The tests spell out offsets, so that a wrong constant shows.
const queueAt, inAt, outAt = 0x1000, 0x2000, 0x3000

// rig is a driver, and a firmware that replies with the command.
type rig struct {
	*Function
	guest     memory.Bytes
	master    bool
	logs      []string
	executed  int
	completed []int
	resets    int
}

type echo struct{ *rig }

func (e echo) Completed(slot int) { e.completed = append(e.completed, slot) }
func (echo) Store(uint64, []byte) {}
func (e echo) Reset()             { e.resets++ }

func (e echo) Counts() firmware.Counts {
	return firmware.Counts{Commands: uint32(e.executed), Doorbells: 2, Reads: 0x0300}
}

func (e echo) Execute(in, out []byte) {
	e.executed++
	copy(out, in)
}

func newRig(t *testing.T) *rig {
	c := clock.New(1)
	c.Lock()
	t.Cleanup(func() {
		c.Close()
		c.Unlock()
	})
	node := fabric.New(c).AddNode(fabric.NodeConfig{Type: ib.CA, GUID: 1, Ports: 1})
	r := &rig{guest: make(memory.Bytes, 0x4000)}
	r.Function = New(hca.New(node, 0, hca.Profile{}), echo{r}, Bus{
		Memory: r.guest,
		Master: func(allowed bool) { r.master = allowed },
		Log:    func(text string) { r.logs = append(r.logs, text) },
	})
	r.store(0x14, queueAt)
	return r
}

func (r *rig) store(offset uint64, v uint32) { r.Write(vfiouser.BAR0, offset, be.AppendUint32(nil, v)) }

func (r *rig) load(region vfiouser.Region, offset uint64) []byte {
	word := make([]byte, 4)
	r.Read(region, offset, word)
	return word
}

func (r *rig) segment(offset uint64) uint32 { return be.Uint32(r.load(vfiouser.BAR0, offset)) }

// post writes a command into slot 3 as Linux does, with room for as long a reply, and returns the entry.
func (r *rig) post(command []byte) []byte {
	const token = 9
	entry := r.guest[queueAt+3*64:][:64]
	entry[0], entry[60], entry[63] = 7, token, 1
	be.PutUint32(entry[4:], uint32(len(command)))
	be.PutUint32(entry[56:], uint32(len(command)))
	be.PutUint64(entry[8:], inAt)
	be.PutUint64(entry[48:], outAt)
	rest := command[copy(entry[16:32], command):]
	for i := 0; len(rest) > 0; i++ {
		rest = rest[copy(r.guest[inAt+1024*i:][:512], rest):]
		for _, at := range []int{inAt + 1024*i, outAt + 1024*i} {
			be.PutUint64(r.guest[at+560:], uint64(at+1024))
			be.PutUint32(r.guest[at+568:], uint32(i))
			r.guest[at+573] = token
		}
	}
	return entry
}

func (r *rig) ring() { r.store(0x18, 1<<3) }

func TestCommandsOfEveryLength(t *testing.T) {
	for _, length := range []int{8, 16, 17, 528, 529, 2000} {
		r, command := newRig(t), make([]byte, length)
		_, _ = rand.NewChaCha8([32]byte{}).Read(command)
		entry := r.post(command)
		r.ring()
		r.ring() // the entry is the driver's again
		reply := slices.Clone(entry[32:48])
		for at := outAt; at < len(r.guest); at += 1024 {
			reply = append(reply, r.guest[at:][:512]...)
		}
		if entry[63] != 0 || !bytes.Equal(bytes.TrimRight(reply, "\x00"), command) || !slices.Equal(r.completed, []int{3}) {
			t.Errorf("%d bytes: status %#x, completed %v, reply %x", length, entry[63], r.completed, reply[:length])
		}
	}
}

func TestBadEntriesDoNothing(t *testing.T) {
	const entry = queueAt + 3*64
	for _, c := range []struct {
		name   string
		at     int
		value  uint32
		status byte
	}{
		{"type", entry, 0, 0x10},
		{"short input", entry + 4, 7, 7},
		{"huge input", entry + 4, 1 << 31, 7},
		{"huge output", entry + 56, 1<<32 - 1, 8},
		{"input outside memory", entry + 8, 1, 5},
		{"input out of line", entry + 12, inAt + 8, 5},
		{"output chain ends early", outAt + 564, 0, 4},
		{"input chain loops", inAt + 564, inAt, 3},
		{"token", outAt + 572, 0, 2},
	} {
		r := newRig(t)
		r.post(make([]byte, 1000))
		be.PutUint32(r.guest[c.at:], c.value)
		r.ring()
		if got := r.guest[entry+63]; got != c.status<<1 || r.executed != 0 || len(r.completed) != 1 {
			t.Errorf("%s: status byte %#x, want %#x; executed %d, completed %v", c.name, got, c.status<<1, r.executed, r.completed)
		}
	}
}

func TestQueueOutsideMemoryIsLogged(t *testing.T) {
	r := newRig(t)
	r.store(0x14, 0x100000)
	r.store(0x18, 1<<32-1)
	if len(r.logs) != 1 || r.completed != nil {
		t.Errorf("logged %q, completed %v", r.logs, r.completed)
	}
}

func TestConfigurationSpace(t *testing.T) {
	r := newRig(t)
	config := func(offset uint64) uint32 { return le.Uint32(r.load(vfiouser.Config, offset)) }
	for offset, want := range map[uint64]uint32{0: 0x101b15b3, 8: 0x02070000, 0x10: 0xfe00000c, 0x18: 0} {
		r.Write(vfiouser.Config, offset, []byte{0xff, 0xff, 0xff, 0xff})
		if got := config(offset); got != want {
			t.Errorf("register %#x is %#x after a write of ones, want %#x", offset, got, want)
		}
	}
	var capabilities []byte
	for at := byte(config(0x34)); at != 0; at = byte(config(uint64(at)) >> 8) {
		capabilities = append(capabilities, byte(config(uint64(at))))
	}
	if want := []byte{0x10, 0x11, 0x09}; !bytes.Equal(capabilities, want) {
		t.Errorf("capabilities %x, want %x", capabilities, want)
	}
	r.Write(vfiouser.Config, 4, []byte{6, 0})
	if !r.master {
		t.Error("the function may not master the bus")
	}
	r.Write(vfiouser.Config, 0x68, []byte{0, 0x80})
	if r.master || r.resets != 1 || r.segment(0x14) != 0x156 {
		t.Errorf("after a function level reset: master %v, %d resets, queue register %#x", r.master, r.resets, r.segment(0x14))
	}
}

func TestHealthFollowsFaults(t *testing.T) {
	r := newRig(t)
	type health struct {
		beats, initializing bool
		state, syndrome     uint32
	}
	expect := func(when string, want health) {
		before := r.segment(0x1010)
		if got := (health{r.segment(0x1010) != before, r.segment(0x1fc)>>31 != 0, r.segment(0x14) >> 8 & 7, r.segment(0x23c) >> 16 & 0xff}); got != want {
			t.Errorf("%s: %+v, want %+v", when, got, want)
		}
	}
	expect("working", health{beats: true})
	mend := r.adapter.Node.Impair(fabric.Halted)
	expect("halted", health{initializing: true, state: 1, syndrome: 1})
	mend()
	expect("mended", health{beats: true, state: 1})
	if r.resets != 1 {
		t.Errorf("the firmware was reset %d times", r.resets)
	}
	r.adapter.Node.Impair(fabric.Absent)
	expect("unplugged", health{initializing: true, state: 7, syndrome: 0xff})
}

// The input overwrites an entry and the end of a block. The entry must come back, once.
func FuzzCommandQueue(f *testing.F) {
	f.Add([]byte{}, []byte{})
	f.Add([]byte{7, 0, 0, 0, 0, 0xff, 0xff, 0xff}, []byte{0, 0, 0, 0, 0, 0, 0x20, 0})
	f.Fuzz(func(t *testing.T, start, link []byte) {
		r := newRig(t)
		entry := r.post(make([]byte, 2000))
		copy(entry[:63], start)
		copy(r.guest[inAt+560:], link)
		r.ring()
		if entry[63]&1 != 0 || len(r.completed) != 1 {
			t.Errorf("status byte %#x, completed %v", entry[63], r.completed)
		}
	})
}

func TestGuestReadsTheCounts(t *testing.T) {
	r := newRig(t)
	r.executed = 1
	got := make([]byte, 12)
	if r.Read(vfiouser.Config, 0xe0, got); !bytes.Equal(got, []byte{0: 1, 4: 2, 9: 3, 11: 0}) {
		t.Errorf("the counts are %x", got)
	}
}
