package diagnosis

import (
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// whyNoAccess says how a key is wrong.
func whyNoAccess(a *Adapter, i incident.Incident) string {
	need, key := transport.Access(i.Want), fmt.Sprintf("lkey %#x", i.Key)
	if i.Responder && need != transport.LocalWrite {
		key = fmt.Sprintf("rkey %#x", i.Key)
	}
	switch k, exists := a.Key(i.Key); {
	case i.Field == "window":
		return fmt.Sprintf("window %#x cannot be bound or invalidated: %v", i.Key, i.Cause)
	case i.Field != "":
		return fmt.Sprintf("the %s is no longer mapped", i.Field)
	case i.Cause == incident.MemoryGone:
		return fmt.Sprintf("the memory of %s was unmapped or write-protected while it was registered; a real adapter would go on using the old pages in silence", key)
	case i.Cause == incident.UnknownKey:
		return key + " is of no region or window"
	case i.Cause == incident.StaleKey && !exists:
		return key + " was deregistered"
	case i.Cause == incident.StaleKey && k.Value != i.Key:
		return fmt.Sprintf("%s is out of date or mistaken: the region or window at its index has %#x", key, k.Value)
	case i.Cause == incident.OtherPD:
		return key + " belongs to another PD"
	case i.Cause == incident.MissingRight && need&^k.Access != 0:
		return fmt.Sprintf("%s lacks the access right %s", key, nameRights(need&^k.Access))
	case i.Cause == incident.OutOfRange && k.Length > 0:
		return fmt.Sprintf("%d bytes at offset %d are out of range of %s, which covers %d", i.Length, int64(i.Address-k.Start), key, k.Length)
	}
	return fmt.Sprintf("%s is refused: %v", key, i.Cause)
}

// whoseRegion names the usual ways to miss a region by far: with another
// adapter's key, with an offset for an address, or with the sender's own address.
func (r *Recorder) whoseRegion(a *Adapter, q inspect.QP, i incident.Incident) string {
	switch own, _ := a.Key(i.Key); {
	case i.Cause == incident.UnknownKey:
		for _, other := range r.Adapters {
			if k, exists := other.Key(i.Key); exists && k.Value == i.Key {
				return fmt.Sprintf("; that key is of a region on %s, and not on %s", other.Name, a.Name)
			}
		}
	case i.Cause != incident.OutOfRange || i.Address-own.Start <= own.Length:
	case i.Address < own.Start && i.Address < own.Length:
		return "; an address counts from that of the region, and not from 0"
	case i.Responder:
		if sender, _ := r.requester(q.Serving().Requester); sender != a && sender.hasAddress(i.Address) {
			return fmt.Sprintf("; that address is of a region on %s, and not on %s", sender.Name, a.Name)
		}
	}
	return ""
}

func (a *Adapter) hasAddress(address uint64) bool {
	if a == nil {
		return false
	}
	for k := range a.Keys {
		if k.Covers(address) {
			return true
		}
	}
	return false
}

func nameRights(rights transport.Access) string {
	var names []string
	for bit, name := range []string{"LocalWrite", "RemoteWrite", "RemoteRead", "RemoteAtomic", "BindWindows"} {
		if rights>>bit&1 != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, " and ")
}
