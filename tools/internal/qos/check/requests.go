package check

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The tests of the SA.
const (
	testGet     = "a Get agrees with the table"
	testLMC     = "a non-base LID finds its port"
	testSeveral = "a Get with several matches is refused"
	testTable   = "a GetTable without a match is empty"
	testNoPort  = "a port that does not exist is refused"
)

// checkGets asks for one record of each kind on its own, by the base LID and,
// with an LMC, by the port's last LID.
func (c *checker) checkGets(ctx context.Context, end *topo.Port, table records) {
	port, out := end.Number, ib.Port(0)
	if end.Node.Type == ib.Switch {
		port, out = 1, 1
	}
	get := func(test string, lid ib.LID) {
		if want := table.blocks[[2]uint8{uint8(port), mad.VLArbLowBlock}]; want != nil {
			got, err := sa.Get(ctx, c.sa, mad.VLArbRecord{LID: lid, Port: port, Block: mad.VLArbLowBlock})
			c.report.tested(test, sameRecord(lid, got, *want, err))
		}
		if want := table.mappings[[2]ib.Port{0, out}]; want != nil {
			got, err := sa.Get(ctx, c.sa, mad.SLtoVLRecord{LID: lid, OutPort: out}, "InPort", "OutPort")
			c.report.tested(test, sameRecord(lid, got, *want, err))
		}
	}
	get(testGet, end.LID)
	if end.LMC > 0 {
		get(testLMC, end.LID+1<<end.LMC-1)
	}
}

func sameRecord[R comparable](lid ib.LID, got, want R, err error) error {
	if err == nil && got != want {
		err = fmt.Errorf("got %v, want %v", got, want)
	}
	if err != nil {
		return fmt.Errorf("LID %d: %w", lid, err)
	}
	return nil
}

// sendBadRequests never names an SLtoVL port past the last: that crashes OpenSM.
func (c *checker) sendBadRequests(ctx context.Context, ends []*topo.Port) {
	if len(ends) == 0 {
		return
	}
	refused := func(test string, want mad.Status, example mad.Attribute, also ...string) {
		_, err := c.sa.Query(ctx, mad.Get, example, also...)
		switch {
		case errors.Is(err, want):
			err = nil
		case err == nil:
			err = fmt.Errorf("the SA answered a Get of %s with a record, not with %w", example.Layout().Name, want)
		}
		c.report.tested(test, err)
	}
	empty := func(example mad.Attribute) {
		found, err := c.sa.Query(ctx, mad.GetTable, example)
		if len(found) > 0 {
			err = fmt.Errorf("the SA gave %d of %s", len(found), example.Layout().Name)
		}
		c.report.tested(testTable, err)
	}

	refused(testSeveral, mad.StatusTooManyRecords, &mad.VLArbRecord{LID: ends[0].LID})
	if i := slices.IndexFunc(ends, func(p *topo.Port) bool { return p.Node.Type == ib.Switch }); i >= 0 {
		missing := &mad.VLArbRecord{LID: ends[i].LID, Port: ib.Port(ends[i].Node.NumPorts() + 1), Block: mad.VLArbLowBlock}
		refused(testSeveral, mad.StatusTooManyRecords, &mad.SLtoVLRecord{LID: ends[i].LID})
		refused(testNoPort, mad.StatusNoRecords, missing)
		empty(missing)
	}
	if last := ends[len(ends)-1]; last.LID+1<<last.LMC <= ib.MaxUnicastLID {
		const unused = ib.MaxUnicastLID
		refused(testNoPort, mad.StatusNoRecords, &mad.VLArbRecord{LID: unused, Port: 1, Block: mad.VLArbLowBlock})
		refused(testNoPort, mad.StatusNoRecords, &mad.SLtoVLRecord{LID: unused}, "InPort", "OutPort")
		empty(&mad.VLArbRecord{LID: unused})
		empty(&mad.SLtoVLRecord{LID: unused})
	}
}
