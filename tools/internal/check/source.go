package check

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
)

func load(s *manage.Session, name string) (*snapshot.Snapshot, error) {
	loaded, warnings, err := snapshot.Load(name)
	for _, warning := range warnings {
		s.Warnf("%v", warning)
	}
	if err == nil {
		loaded.Rename(s.Names)
	}
	return loaded, err
}

func (o *options) readFile(s *manage.Session, r *result) error {
	file, err := os.Open(o.from)
	if err == nil {
		defer file.Close()
		r.whole, err = snapshot.Decode(file, o.from)
	}
	if err != nil {
		return cli.FileError(fmt.Errorf("--from: %w", err))
	}
	r.whole.Rename(s.Names)
	if r.whole.Local != nil {
		r.subnet = r.whole
	}
	return nil
}

// readFabric reads this host and, unless the chosen ports are all Ethernet or EFA, its subnet.
func (o *options) readFabric(ctx context.Context, s *manage.Session, r *result) error {
	host, err := hoststate.Read(s.Host, s.Config.Device, s.Config.Port)
	if err != nil {
		return err
	}
	host.ReadSetup(s.Host)
	r.whole = snapshot.OfHost(host, time.Now())
	if !host.NoSubnet() {
		switch r.subnet, err = o.readSubnet(ctx, s); {
		case err == nil:
			r.whole, r.subnet.Host = r.subnet, host
		case len(host.Devices) == 0 || ctx.Err() != nil:
			return err
		default:
			r.findings = append(r.findings, check.Finding{
				Check: "unread", Severity: check.Error, Message: fmt.Sprintf("The fabric could not be read: %v.", err),
			})
		}
	}
	return host.Resample(ctx, s.Host, o.interval)
}

func (o *options) readSubnet(ctx context.Context, s *manage.Session) (_ *snapshot.Snapshot, err error) {
	if s.Port, err = umad.Open(s.Host, s.Config); err != nil {
		return nil, err
	}
	defer s.Port.Close()
	return s.Snapshot(ctx, snapshot.Config{Interval: o.interval})
}

// keep does --save. It keeps no snapshot of a fabric that could not be read, which
// would pass for a healthy one.
func (o *options) keep(r *result) error {
	switch {
	case o.save == "":
		return nil
	case o.from == "" && r.subnet == nil && !r.whole.Host.NoSubnet():
		return fmt.Errorf("--save %s: there is no snapshot to keep, since the fabric could not be read", o.save)
	}
	return cli.WriteWhole("--save", o.save, r.whole.Write)
}
