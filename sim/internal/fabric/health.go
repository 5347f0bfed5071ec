package fabric

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Condition is how much of a node works. A worse one is greater.
type Condition uint8

// The conditions.
const (
	Working Condition = iota
	Halted            // by a fatal error; its host still lists it
	Absent            // unplugged, or without power
)

// Health is what faults have done to a node. It lives here because several
// kernels may drive one adapter, and each must hear of it.
type Health struct {
	Condition Condition
	// RefuseCall, unless nil, may fail a system call on the adapter's device nodes.
	RefuseCall func() error

	// AfterSet holds what faults do after each Set of subnet management, to undo it.
	AfterSet []*func()

	causes   [Absent + 1]int
	watchers []func(Condition)
	plugs    []func()
}

// Refusal returns the error that a fault has for this system call, or nil.
func (h *Health) Refusal() error {
	if h.RefuseCall == nil {
		return nil
	}
	return h.RefuseCall()
}

// Watch has changed hear of each new condition, and at once of a bad one. The
// way back to Working is always through Absent.
func (h *Health) Watch(changed func(Condition)) {
	h.watchers = append(h.watchers, changed)
	if h.Condition != Working {
		changed(h.Condition)
	}
}

// Impair puts the node in a condition at least that bad, with its links down,
// until mend is called. It comes back as it would from a reset.
func (n *Node) Impair(c Condition) (mend func()) {
	h := &n.Health
	h.causes[c]++
	if c > h.Condition {
		n.enter(c)
	}
	return func() {
		h.causes[c]--
		if h.causes[Halted]+h.causes[Absent] > 0 {
			return
		}
		if h.Condition != Absent {
			n.enter(Absent)
		}
		n.enter(Working)
	}
}

func (n *Node) enter(c Condition) {
	h := &n.Health
	was := h.Condition
	h.Condition = c
	// The links go first, so that a dying node says no farewell.
	for p := range n.AllPorts {
		if was == Working && p.Link != nil {
			h.plugs = append(h.plugs, p.Link.Cut())
		}
	}
	if c == Absent {
		n.reset()
	}
	for _, changed := range h.watchers {
		changed(c)
	}
	if c == Working {
		for _, plug := range h.plugs {
			plug()
		}
		h.plugs = nil
	}
}

// reset forgets the counters, and what a subnet manager has set.
func (n *Node) reset() {
	if s := n.Switch; s != nil {
		*s = Switch{}
	}
	for p := range n.AllPorts {
		p.Counters = Counters{}
		if n.LinkLayer == ib.Ethernet {
			continue
		}
		p.MTU, p.OperationalVLs, p.HeadOfQueue, p.Arbiter, p.mapping = MaxMTU, DataVLs, forever, defaultArbiter, dealtOut
		if !p.IsEndPort() {
			continue
		}
		p.FormerLID = cmp.Or(p.LID, p.FormerLID)
		p.LID, p.SMLID, p.LMC, p.SMSL, p.PKeyViolations, p.QKeyViolations = 0, 0, 0, 0, 0, 0
		clear(p.GUIDs[1:])
		clear(p.PKeys)
		p.PKeys[0] = ib.DefaultPKey
		if p.Number == 0 && n.EnhancedPort0 {
			p.State = ib.PortInit
		}
	}
}
