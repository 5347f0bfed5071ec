package fault

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// hold is a setting that faults keep at a wrong value. They share it, so that none takes another's value for the right one.
type hold[T comparable] struct {
	node    *fabric.Node
	setting func() *T
	changed func()

	wrong       []*T // one for each fault in force
	right, left T    // what was last written by anybody else, and what impose last left there
}

type imposer interface{ impose() }

// Hold keeps one of a node's settings at a wrong value, whatever a subnet manager writes there.
// Of several faults the latest counts, and after the last the setting gets the value that was last written.
// setting may return nil while it does not exist. changed follows each change.
func Hold[T comparable](n *fabric.Node, setting func() *T, wrong T, changed func()) Effect {
	return func(in *Injection) (end func()) {
		h := (&hold[T]{node: n, setting: setting, changed: changed}).sharedIn(in.injector)
		remove := enlist(&h.wrong, &wrong)
		h.impose()
		return func() { remove(); h.impose() }
	}
}

// sharedIn returns the hold that the setting has already, or else starts h.
func (h *hold[T]) sharedIn(f *Injector) *hold[T] {
	for _, other := range f.holds {
		if other, alike := other.(*hold[T]); alike && h.setting() != nil && h.setting() == other.setting() {
			return other
		}
	}
	f.holds, h.node.Health.AfterSet = append(f.holds, h), append(h.node.Health.AfterSet, new(h.impose))
	return h
}

func (h *hold[T]) impose() {
	value := h.setting()
	if value == nil {
		return
	}
	if *value != h.left {
		h.right = *value
	}
	if h.left = h.right; len(h.wrong) > 0 {
		h.left = *h.wrong[len(h.wrong)-1]
	}
	if *value != h.left {
		*value = h.left
		h.node.Fabric.Edits++
		h.changed()
	}
}

// Both is two effects as one.
func Both(first, second Effect) Effect {
	return func(in *Injection) (end func()) {
		endFirst, endSecond := first(in), second(in)
		return func() { endSecond(); endFirst() }
	}
}

// Sweeping has the managers look at the fabric again when an effect has ended.
func Sweeping(effect Effect) Effect {
	return Both(func(in *Injection) func() { return in.injector.Managers.Recheck }, effect)
}

// StuckInInit retrains a port's link, and has the port refuse to be armed.
func StuckInInit(p *fabric.Port) Effect {
	return Sweeping(func(*Injection) (end func()) {
		p.ArmingFaults++
		p.Link.Retrain()
		return func() { p.ArmingFaults-- }
	})
}

// StrayMaster has an end port claim to run the master subnet manager. It configures
// nothing. If a manager runs there already, the fault does nothing.
func StrayMaster(end *fabric.Port) Effect {
	return func(*Injection) func() {
		if end.Capabilities&fabric.IsSM != 0 {
			return func() {}
		}
		port := mads.Of(end)
		var agents []*mads.Agent
		answer := func(from mads.Address, request mad.Message) {
			(&mad.SMInfo{GUID: end.GUID(), State: mad.SMMaster}).Encode(request.Data())
			request.Answer(mad.StatusOK)
			_ = agents[0].Send(from, request, mads.Wait{}) // the sender will try again
		}
		for _, class := range []mad.Class{mad.ClassDirected, mad.ClassSubnet} {
			if agent, err := port.Register(mads.Registration{Class: class, Version: 1, Methods: mads.MethodSet(mad.Get), Receive: answer}); err == nil {
				agents = append(agents, agent)
			}
		}
		port.SetSM(true)
		return func() {
			port.SetSM(false)
			for _, agent := range agents {
				agent.Close()
			}
		}
	}
}

// Misroute holds a switch's entry for one LID at a port.
func Misroute(n *fabric.Node, lid ib.LID, out ib.Port) Effect {
	return Hold(n, func() *ib.Port {
		if int(lid) >= len(n.Switch.Linear) {
			return nil
		}
		return &n.Switch.Linear[lid]
	}, out, func() {})
}
