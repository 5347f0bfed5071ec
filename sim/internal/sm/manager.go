// Package sm is a subnet manager. Like a real one it knows nothing of the
// fabric but what SMPs tell it.
//
// A sweep (sweep.go) discovers the subnet, assigns LIDs, computes routes,
// programs the tables and activates the links. It is a list of steps on one
// pipeline of requests. It runs at the start, and after a trap unless a touch-up (touchup.go) will do.
package sm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// Key is the SM_Key, OpenSM's default. It makes a requester trusted.
	Key mad.Hex64 = 1
	// priority is the highest, so that another manager stands by.
	priority = 15

	// trapDelay gathers the traps of one event into one sweep.
	trapDelay = 100 * time.Microsecond
	// A sweep that met silence or a refusal is repeated, but not for ever.
	repairDelay    = time.Second
	repairAttempts = 3
)

// Config is a manager's settings. Its functions are called under the fabric's lock.
type Config struct {
	smconf.Config
	// LIDs are the base LIDs that ports should get, if they are free and fit
	// the LMC. The manager takes the map over.
	LIDs map[ib.GUID]ib.LID

	Progress func(phase string, done, total int) // total is 0 while unknown; may be nil
	Warn     func(error)                         // may be nil
}

// Manager is a running subnet manager.
type Manager struct {
	// Subnet is what the last sweep found, or nil before the first.
	Subnet *Subnet
	// Groups holds the multicast groups by MLID, from the first. Some are nil.
	Groups []*Group

	config     Config
	partitions *Partitions
	port       *mads.Port
	clock      *clock.Clock
	agents     []*mads.Agent
	pipeline   pipeline

	due       clock.Event
	queued    bool // a sweep is on the pipeline and has not begun
	troubled  bool // a request of this sweep failed
	swept     bool
	repairs   int
	reporters []ib.LID // switches that have told of a link since the last sweep began
	stale     bool     // more than links may have changed
	lastEdits int      // the fabric's count, when the last sweep began
	warned    map[string]bool
}

// Start runs a manager on a port. Its first sweep is queued.
func Start(port *mads.Port, config Config) (*Manager, error) {
	m := &Manager{config: config, port: port, clock: port.End.Node.Fabric.Clock, warned: map[string]bool{}}
	if m.config.LIDs == nil {
		m.config.LIDs = map[ib.GUID]ib.LID{}
	}
	if len(m.config.Partitions) == 0 {
		m.config.Partitions = []smconf.Partition{smconf.DefaultPartition()}
	}
	m.partitions = NewPartitions(m.config.Partitions)
	if port.End.Capabilities&fabric.IsSM != 0 {
		return nil, fmt.Errorf("%v has a subnet manager already", port.End)
	}
	for _, class := range []mad.Class{mad.ClassDirected, mad.ClassSubnet} {
		agent, err := port.Register(mads.Registration{
			Class: class, Version: 1, Methods: mads.MethodSet(mad.Get, mad.Set, mad.Trap), Receive: m.receive,
		})
		if err != nil {
			m.closeAgents()
			return nil, fmt.Errorf("another program serves subnet management on %v: %w", port.End, err)
		}
		m.agents = append(m.agents, agent)
	}
	m.pipeline.init(m.agents[0], m.failed)
	m.pipeline.edits = &port.End.Node.Fabric.Edits
	m.due.Fire = m.catchUp
	port.SetSM(true)
	port.Watch = func(change fabric.Change) {
		if change&(fabric.LinkCameUp|fabric.LinkWentDown) != 0 {
			m.linkChanged(port.End.LID)
		}
	}
	m.addPermanentGroups()
	m.Sweep()
	return m, nil
}

// Stop ends the manager. Ports keep what it gave them.
func (m *Manager) Stop() {
	m.clock.Cancel(&m.due)
	m.closeAgents()
	m.pipeline = pipeline{}
	m.port.Watch = nil
	m.port.SetSM(false)
}

func (m *Manager) closeAgents() {
	for _, a := range m.agents {
		a.Close()
	}
}

// Port returns the port that the manager runs on.
func (m *Manager) Port() *mads.Port { return m.port }

// Swept reports whether a sweep has run to its end.
func (m *Manager) Swept() bool { return m.swept }

// Busy reports whether the manager has requests under way.
func (m *Manager) Busy() bool { return m.pipeline.busy() }

// Info returns the manager's SMInfo, without its key.
func (m *Manager) Info() mad.SMInfo {
	return mad.SMInfo{GUID: m.port.End.GUID(), ActivityCount: m.pipeline.sent, Priority: priority, State: mad.SMMaster}
}

// linkChanged waits for further traps. Only a switch's first puts the sweep off, or a link that flaps fast would for ever.
func (m *Manager) linkChanged(at ib.LID) {
	m.repairs = 0
	if !slices.Contains(m.reporters, at) {
		m.reporters = append(m.reporters, at)
		m.clock.After(&m.due, trapDelay)
	}
}

// Recheck has the manager sweep a little later. It stands for the periodic sweep,
// at a time when that may find something: traps and repairs may have been lost.
func (m *Manager) Recheck() {
	m.repairs, m.stale = 0, true
	if !m.due.Pending() {
		m.clock.Timeout(&m.due, repairDelay)
	}
}

func (m *Manager) receive(from mads.Address, request mad.Message) {
	status := mad.StatusOK
	switch {
	case request.Method() == mad.Trap:
		m.trapped(request)
	case request.Method() == mad.Set:
		status = mad.StatusInvalidValue // it never hands over
	default:
		info := m.Info()
		info.Encode(request.Data())
	}
	request.Answer(status)
	_ = m.agents[0].Send(from, request, mads.Wait{}) // the sender will try again
}

func (m *Manager) trapped(trap mad.Message) {
	var notice mad.Notice
	_ = notice.Decode(trap.Data()) // an SMP is whole
	switch {
	case !notice.IsGeneric:
	case notice.TrapNumber == mad.TrapLinkState:
		m.linkChanged(notice.IssuerLID)
	case notice.TrapNumber == mad.TrapLocalChange && m.Subnet != nil:
		var change mad.ChangeDetails
		_ = change.Decode(notice.Details[:])
		if p := m.Subnet.ByLID(change.LID); p != nil {
			p.Info.CapabilityMask = change.CapabilityMask
		}
	}
}

// failed reports a request that was refused or got no answer.
func (m *Manager) failed(r *request, err error) {
	_, refused := errors.AsType[mad.Status](err)
	m.troubled = true
	who := "the node"
	if r.node != nil {
		who = r.node.String()
		r.node.silent, r.node.doubtful = r.node.silent || !refused, true
	}
	what := fmt.Sprintf("%v(%s)", r.method, r.attribute.Name(mad.ClassSubnet))
	if refused {
		m.warn(fmt.Errorf("%s at route %v refused %s: %w", who, r.route, what, err))
	} else {
		m.warn(fmt.Errorf("%s at route %v did not answer %s", who, r.route, what))
	}
}

// warn reports each trouble once.
func (m *Manager) warn(err error) {
	if text := err.Error(); m.config.Warn != nil && !m.warned[text] {
		m.warned[text] = true
		m.config.Warn(err)
	}
}
