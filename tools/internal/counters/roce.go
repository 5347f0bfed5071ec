package counters

import (
	"context"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
)

// showRoCE reads this host's ports from its kernel, since Ethernet has no agents to ask.
func (o *options) showRoCE(ctx context.Context, s *manage.Session, host *hoststate.Host) error {
	switch {
	case o.named:
		return errors.New("on RoCE and EFA only this host's ports can be read; leave out the node, and choose with -d and -i")
	case o.reset:
		return errors.New("the counters of a RoCE or EFA port cannot be reset; --watch shows only what is new")
	}
	totals, err := hostReadings(host)
	if err != nil {
		return err
	}
	if o.all {
		s.Notef("On RoCE and EFA only this host's ports can be read.")
	}
	if o.watch == 0 {
		_, err := o.printTotals(s, totals, len(totals) == 1)
		return err
	}
	return o.keepWatching(ctx, s, func() ([]reading, error) {
		if err := host.Resample(ctx, s.Host, 0); err != nil {
			return nil, err
		}
		return hostReadings(host)
	})
}

// hostReadings returns the totals of a first sample, and after a later one how far they have moved.
func hostReadings(host *hoststate.Host) (readings []reading, _ error) {
	for d, p := range host.Ports() {
		r := reading{port: port{Description: d.Name, GUID: d.GUID, Number: p.Number}, Reading: standardOf(&p.Latest), driver: p.Latest.Driver}
		if len(p.Latest.Standard)+len(p.Latest.Driver) == 0 {
			return nil, fmt.Errorf("%v shows no counters: its device has gone, or belongs to another network namespace", r.port)
		}
		if moved, interval := p.Moved(); interval > 0 {
			r.Reading, r.driver, r.seconds = r.Since(standardOf(&p.Earlier)), moved.Driver, interval.Seconds()
		}
		readings = append(readings, r)
	}
	return readings, nil
}

// standardOf adds the packet counts of soft-RoCE, which has its own names for them.
func standardOf(s *hoststate.Sample) inspect.Reading {
	r := s.Reading()
	for c, name := range map[inspect.Counter]string{inspect.XmitPackets: "sent_pkts", inspect.RcvPackets: "rcvd_pkts"} {
		if n, kept := s.Driver[name]; kept && !r.Values[c].Kept {
			r.Values[c] = inspect.Value{N: n, Kept: true}
		}
	}
	return r
}
