package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// maxSilence is how many requests in a row the SA may ignore before the check
// stops waiting for each of the rest.
const maxSilence = 4

type checker struct {
	*manage.Session
	sa     *sa.Client
	expect *smconf.Config // or nil

	arbitration []mad.VLArbRecord // all that the SA gave
	mappings    []mad.SLtoVLRecord
	silence     int
	broken      error // the local adapter's failure, after which nothing can be read
	hazards     hazards
	report      report
}

func newChecker(s *manage.Session) *checker {
	return &checker{Session: s, sa: &sa.Client{Port: s.Port}, report: newReport()}
}

func (c *checker) run(ctx context.Context) error {
	if _, err := c.Port.Active(); err != nil {
		return err
	}
	subnet, err := c.Discover(ctx)
	if err != nil {
		return err
	}
	g, flaws := subnet.Graph, len(subnet.Flaws)
	if flaws > 0 {
		c.report.errorf("discovery had %d warnings, so some ports may not have been checked", flaws)
	}
	ends := c.endPorts(g)
	progress := c.Progress("checking QoS tables", len(ends))
	defer progress.Done()
	for i, end := range ends {
		c.checkEnd(ctx, end)
		if c.broken != nil {
			return c.broken
		}
		if c.silence >= maxSilence {
			return fmt.Errorf("the SA has stopped answering: %s", c.report.Errors[len(c.report.Errors)-1])
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		progress.Set(i + 1)
	}
	c.sendBadRequests(ctx, ends)
	c.conclude()
	return context.Cause(ctx)
}

// endPorts returns the ports that have a LID, in its order.
func (c *checker) endPorts(g *topo.Graph) (ends []*topo.Port) {
	for _, n := range g.Nodes {
		own := slices.Collect(n.Linked())
		if n.Type == ib.Switch {
			own = []*topo.Port{n.Port(0)}
		}
		for _, p := range own {
			if p.LID == 0 {
				c.report.errorf("%v has no LID", p)
			} else {
				ends = append(ends, p)
			}
		}
	}
	slices.SortStableFunc(ends, func(a, b *topo.Port) int { return cmp.Compare(a.LID, b.LID) })
	return ends
}

// checkEnd checks the ports behind one LID: one of an adapter, or all of a switch.
func (c *checker) checkEnd(ctx context.Context, end *topo.Port) {
	records := c.fetch(ctx, end)
	c.checkGets(ctx, end, records)
	ports, err := readPorts(ctx, c.Port, end)
	if err != nil {
		c.report.errorf("%v: %v", end.Node, err)
		return
	}
	for _, p := range ports {
		c.report.Ports++
		c.report.compare(p, sourceSA, records.view(p))
		if c.expect != nil {
			c.report.compareExpected(p, c.expect)
		}
		c.hazards.add(p)
	}
}

// records is what the SA holds for one LID. A map is nil if its query failed.
type records struct {
	blocks   map[[2]uint8]*mad.VLArbRecord    // by port and block
	mappings map[[2]ib.Port]*mad.SLtoVLRecord // by in-port and out-port
}

func (c *checker) fetch(ctx context.Context, end *topo.Port) (r records) {
	if blocks, err := sa.Table(ctx, c.sa, mad.VLArbRecord{LID: end.LID}); c.answered(end, err) {
		r.blocks = make(map[[2]uint8]*mad.VLArbRecord, len(blocks))
		for i, record := range blocks {
			r.blocks[[2]uint8{uint8(record.Port), record.Block}] = &blocks[i]
		}
		c.arbitration = append(c.arbitration, blocks...)
	}
	if mappings, err := sa.Table(ctx, c.sa, mad.SLtoVLRecord{LID: end.LID}); c.answered(end, err) {
		r.mappings = make(map[[2]ib.Port]*mad.SLtoVLRecord, len(mappings))
		for i, record := range mappings {
			r.mappings[[2]ib.Port{record.InPort, record.OutPort}] = &mappings[i]
		}
		c.mappings = append(c.mappings, mappings...)
	}
	return r
}

// answered notes a failed query.
func (c *checker) answered(end *topo.Port, err error) bool {
	c.silence++
	if !errors.Is(err, umad.ErrTimeout) {
		c.silence = 0
	}
	if errors.Is(err, umad.ErrDeviceFailed) {
		c.broken = err
	}
	if err != nil {
		c.report.errorf("%v: %v", end.Node, err)
	}
	return err == nil
}

// view returns the SA's idea of a port. A query that failed has been reported already.
func (r records) view(p *portState) (v view) {
	if r.blocks != nil {
		v.block = func(number uint8) *mad.VLArbitrationTable {
			if record := r.blocks[[2]uint8{uint8(p.Number), number}]; record != nil {
				return &record.Table
			}
			return nil
		}
	}
	if r.mappings != nil {
		v.mapping = func(in ib.Port) *mad.SLtoVLMappingTable {
			if record := r.mappings[[2]ib.Port{in, p.outPort()}]; record != nil {
				return &record.Table
			}
			return nil
		}
	}
	return v
}

func (c *checker) conclude() {
	r := &c.report
	r.VLArbRecords, r.SLtoVLRecords = len(c.arbitration), len(c.mappings)
	programmed := slices.ContainsFunc(c.arbitration, func(a mad.VLArbRecord) bool { return a.Table != mad.VLArbitrationTable{} }) ||
		slices.ContainsFunc(c.mappings, func(m mad.SLtoVLRecord) bool { return m.Table != mad.SLtoVLMappingTable{} })
	r.qosOff = !programmed && len(c.arbitration) > 0
	if r.qosOff {
		// OpenSM knows only the tables that it has written.
		r.Warnings = append(r.Warnings, `the SA's records are all empty, so the subnet manager has QoS off (OpenSM needs "qos TRUE") and the ports keep their own tables`)
		r.Differences = slices.DeleteFunc(r.Differences, func(d difference) bool { return d.Source == sourceSA })
	}
	r.Warnings = append(r.Warnings, c.hazards.warnings()...)
	r.OK = r.failure() == nil
}
