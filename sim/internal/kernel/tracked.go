package kernel

import (
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Tracked is an object as Linux's resource tracker knows it.
type Tracked struct {
	// ID counts the device's objects of one kind. A queue pair's is its number.
	ID    uint32
	Owner *Process
	Users int
	// The IDs of what it belongs to or uses. Each kind has some of them.
	Context, PD uint32
	CQ, SRQ     *uint32

	Size uint64 // a CQ's depth, or an MR's length
	XRC  bool   // of an SRQ

	// Of a queue pair.
	Type  QPType
	Port  ib.Port
	Attrs abi.QueryQPResp
}

// nextID numbers a new object of a kind. A context counts as abi.ObjectDevice.
func (d *Device) nextID(kind uint16) uint32 {
	d.lastIDs[kind]++
	return d.lastIDs[kind] - 1
}

// Tracked lists the device's objects of one kind, or with abi.ObjectDevice its
// contexts. XRC targets are left out, since they belong to no one process.
func (d *Device) Tracked(kind uint16) (all []Tracked) {
	for _, f := range d.files {
		if kind == abi.ObjectDevice && f.context != nil {
			all = append(all, Tracked{ID: f.id, Owner: f.opener})
		}
		for _, o := range f.objects {
			if o != nil && o.kind == kind && (kind != abi.ObjectQP || o.parent(abi.ObjectXRCD) == nil) {
				all = append(all, f.track(o))
			}
		}
	}
	return all
}

func (f *uverbsFile) track(o *object) Tracked {
	t := Tracked{ID: o.id, Owner: f.opener, Users: o.users, Context: f.id}
	for _, parent := range o.parents {
		switch parent.kind {
		case abi.ObjectPD:
			t.PD = parent.id
		case abi.ObjectCQ:
			t.CQ = &parent.id
		case abi.ObjectSRQ:
			t.SRQ = &parent.id
		case abi.ObjectXRCD:
			t.XRC = true
		}
	}
	switch r := o.Resource.(type) {
	case *queuePair:
		t.ID, t.Type, t.Port, t.Attrs = uint32(r.Number()), r.kind, r.port, r.Query()
	case *memoryRegion:
		t.Size = r.Length
	case CQ:
		t.Size = uint64(r.Depth())
	}
	return t
}
