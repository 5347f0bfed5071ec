package mlx5ib

import (
	"maps"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// The errnos are those of Linux 6.12's uverbs core and mlx5_ib.
const (
	ok          = syscall.Errno(0)
	invalid     = syscall.EINVAL
	unsupported = syscall.EOPNOTSUPP
	unknown     = syscall.EPROTONOSUPPORT
)

// variant is one change to a valid call, and the kernel's answer to it.
type variant struct {
	name   string
	errno  syscall.Errno
	change func(*rig, *call)
}

// vary checks that a call passes as it is, and then each variant on a new rig.
// A refused call must leave nothing behind.
func vary(t *testing.T, valid func(*rig) *call, variants ...variant) {
	t.Helper()
	varyFrom(t, func(t *testing.T) *rig { return newRig(t).start() }, valid, variants...)
}

func varyFrom(t *testing.T, begin func(*testing.T) *rig, valid func(*rig) *call, variants ...variant) {
	t.Helper()
	for _, v := range append(variants, variant{"unchanged", ok, func(*rig, *call) {}}) {
		t.Run(v.name, func(t *testing.T) {
			r := begin(t)
			c := valid(r)
			v.change(r, c)
			if r.staged {
				return
			}
			pinned, objects := r.pinned(), r.kernel.Devices[0].Resources()
			r.expect("ioctl", r.do(c), v.errno)
			if v.errno != ok && (r.pinned() != pinned || !maps.Equal(objects, r.kernel.Devices[0].Resources())) {
				t.Errorf("the refused call left %d more bytes pinned, and %v for %v", r.pinned()-pinned, r.kernel.Devices[0].Resources(), objects)
			}
		})
	}
}

// staging is a change that needs a machine or an adapter of the test's own making, so Linux cannot be asked.
func staging(change func(*rig, *call)) func(*rig, *call) {
	return func(r *rig, c *call) {
		if r.staged = linux != nil; !r.staged {
			change(r, c)
		}
	}
}

// newer is a change to which Linux 6.1 gives another answer than 6.12.
func newer(change func(*rig, *call)) func(*rig, *call) {
	if linux != nil && linux.is61() {
		return staging(change)
	}
	return change
}

func set[T any](id uint16, change func(*T)) func(*rig, *call) {
	return func(_ *rig, c *call) { change(value[T](c, id)) }
}

func inCore[T any](change func(*T)) func(*rig, *call)   { return set(abi.AttrCoreIn, change) }
func inDriver[T any](change func(*T)) func(*rig, *call) { return set(abi.AttrUHWIn, change) }
func to[T any](id uint16, v T) func(*rig, *call)        { return set(id, func(p *T) { *p = v }) }
func without(id uint16) func(*rig, *call)               { return func(_ *rig, c *call) { c.drop(id) } }
func with(a *attr) func(*rig, *call)                    { return func(_ *rig, c *call) { c.add(a) } }

func sized(id uint16, length int, fill byte) func(*rig, *call) {
	return func(_ *rig, c *call) { c.resize(id, length, fill) }
}

func inHeader(garble func(*abi.IoctlHdr)) func(*rig, *call) {
	return func(_ *rig, c *call) { c.garble = garble }
}

func inAttr(id uint16, change func(*attr)) func(*rig, *call) {
	return func(_ *rig, c *call) { change(c.attr(id)) }
}

func both(changes ...func(*rig, *call)) func(*rig, *call) {
	return func(r *rig, c *call) {
		for _, change := range changes {
			change(r, c)
		}
	}
}

func badAddress(a *attr) { a.Len, a.Data, a.bytes, a.output = uint16(len(a.bytes)), 8, nil, false }

func noWriteCombining(r *rig, _ *call) { r.adapter.Profile.WriteCombining = false }

// memlock leaves room for that many more pages.
func memlock(pages uint64) func(*rig, *call) {
	return func(r *rig, _ *call) { r.process.Memlock = r.pinned() + pages*memory.PageSize }
}

func required(ids ...uint16) (variants []variant) {
	for _, id := range ids {
		variants = append(variants, variant{"a required attribute is missing", invalid, without(id)})
	}
	return variants
}

func exhausted(create func(*rig) *call) variant {
	return variant{"the adapter has no more", syscall.ENOMEM, staging(func(r *rig, _ *call) {
		for range testMaxima {
			r.must(create(r))
		}
	})}
}
