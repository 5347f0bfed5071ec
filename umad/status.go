package umad

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Status is a local port's link and addresses.
type Status struct {
	Layer ib.LinkLayer
	State ib.PortState
	GID   ib.GID // the first
	LID   ib.LID
	LMC   uint8
	SMLID ib.LID
	SMSL  ib.SL
}

func (n node) status(h host.Host) (Status, error) {
	dir := n.sysfs(h)
	s := Status{Layer: ib.InfiniBand, State: ib.PortState(dir.number("state"))}
	if dir.text("link_layer") == "Ethernet" {
		s.Layer = ib.Ethernet
	}
	if dir.err != nil {
		return Status{}, dir.err
	}
	// Some drivers lack these, and then they stay zero.
	s.GID, _ = ib.ParseGID(dir.text("gids/0"))
	s.LID, s.LMC = ib.LID(dir.number("lid")), uint8(dir.number("lid_mask_count"))
	s.SMLID, s.SMSL = ib.LID(dir.number("sm_lid")), ib.SL(dir.number("sm_sl"))
	return s, nil
}

// Status reads the port's present status. It sends nothing.
func (p *Port) Status() (Status, error) {
	s, err := p.qp1.status(p.host)
	switch {
	case errors.Is(err, fs.ErrNotExist): // sysfs had the port when it was opened
		return s, p.errFailed(err)
	case err != nil:
		return s, p.explain(fmt.Errorf("%v: %w", p, err))
	}
	return s, nil
}

// Active returns the status of a port that can send by LID, or else says why it
// cannot. The error may match [ErrNoSubnetManager].
func (p *Port) Active() (Status, error) {
	s, err := p.Status()
	switch {
	case err != nil:
	case s.Layer == ib.Ethernet:
		err = p.errEthernet()
	case s.State == ib.PortDown:
		err = fmt.Errorf("%v is Down: it has no link", p)
	case s.State < ib.PortActive:
		err = fmt.Errorf("%v is in %v: %w has configured it (directed routes work without one)", p, s.State, ErrNoSubnetManager)
	}
	return s, err
}

// Recent is like [Port.Active], but the status may be up to a second old. Use it
// for each of many requests: a fresh status costs five firmware commands.
func (p *Port) Recent() (Status, error) {
	o, err := p.origin(statusLifetime)
	return o.Status, err
}

const statusLifetime = time.Second

// origin is what all requests by LID need to know of the local port.
type origin struct {
	Status
	pkey      ib.PKey // of the default partition, which management agents listen on
	pkeyIndex uint16
	read      time.Time
}

// origin reads sysfs only if the last reading has reached that age.
func (p *Port) origin(age time.Duration) (origin, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	o := &p.lastOrigin
	if time.Since(o.read) < age {
		return *o, nil
	}
	status, err := p.Active()
	if err != nil {
		o.read = time.Time{}
		return origin{Status: status}, err
	}
	o.Status, o.read = status, time.Now()
	if dir := p.qp1.sysfs(p.host); o.pkey == 0 || dir.pkey(o.pkeyIndex) != o.pkey {
		o.pkeyIndex, o.pkey = dir.findDefaultPKey()
	}
	return *o, nil
}

func (d *sysfsDir) pkey(index uint16) ib.PKey { return ib.PKey(d.number(fmt.Sprint("pkeys/", index))) }

// findDefaultPKey prefers a full membership. Neither kind need be at index 0.
func (d *sysfsDir) findDefaultPKey() (found uint16, key ib.PKey) {
	for index := uint16(0); d.err == nil && index < 1<<15; index++ {
		switch next := d.pkey(index); next {
		case ib.DefaultPKey:
			return index, next
		case ib.DefaultPKey.Partition():
			found, key = index, next
		}
	}
	return found, key
}
