package check

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
)

func load(s *manage.Session, name string) (*snapshot.Snapshot, error) {
	loaded, warnings, err := snapshot.Load(name)
	for _, warning := range warnings {
		s.Warnf("%v", warning)
	}
	return loaded, err
}

func (o *options) readFile(s *manage.Session, r *result) error {
	file, err := os.Open(o.from)
	if err == nil {
		defer file.Close()
		r.subnet, err = snapshot.Decode(file, o.from)
	}
	if err != nil {
		return cli.FileError(fmt.Errorf("--from: %w", err))
	}
	return nil
}

// readFabric takes a snapshot, unless the chosen ports are all Ethernet.
func (o *options) readFabric(ctx context.Context, s *manage.Session, r *result) (err error) {
	if onlyEthernet(s) {
		if o.save != "" || o.against != "" {
			return errors.New("--save and --against need an InfiniBand port, and RoCE has no subnet to read")
		}
		return nil
	}
	if s.Port, err = umad.Open(s.Host, s.Config); err == nil {
		defer s.Port.Close()
		r.subnet, err = s.Snapshot(ctx, snapshot.Config{Interval: o.interval})
	}
	if devices, _ := s.Host.Devices(); err == nil || len(devices) == 0 || ctx.Err() != nil {
		return err
	}
	r.findings = append(r.findings, check.Finding{
		Check: "unread", Severity: check.Error, Message: fmt.Sprintf("The fabric could not be read: %v.", err),
	})
	return nil
}

// onlyEthernet asks sysfs, since a host with RoCE alone need not have ib_umad loaded.
func onlyEthernet(s *manage.Session) bool {
	files, _ := fs.Glob(s.Host.Sysfs(), "class/infiniband/*/ports/*/link_layer")
	found := false
	for _, file := range files {
		parts := strings.Split(file, "/")
		if s.Config.Device != "" && parts[2] != s.Config.Device || s.Config.Port != 0 && parts[4] != fmt.Sprint(s.Config.Port) {
			continue
		}
		if layer, _ := fs.ReadFile(s.Host.Sysfs(), file); strings.TrimSpace(string(layer)) != "Ethernet" {
			return false
		}
		found = true
	}
	return found
}

// keep does --save. It replaces the file only with a whole snapshot, since the
// old one may be the only record of the healthy fabric.
func (o *options) keep(r *result) error {
	if o.save == "" || r.subnet == nil {
		return nil
	}
	target, err := filepath.EvalSymlinks(o.save)
	if err != nil {
		target = o.save
	}
	written := fmt.Sprintf("%s.%d.part", target, os.Getpid())
	if info, err := os.Stat(o.save); err == nil && !info.Mode().IsRegular() { // a pipe or a device
		target, written = o.save, o.save
	}
	file, err := os.Create(written)
	if err != nil {
		return fmt.Errorf("--save %s: %w", o.save, errors.Unwrap(err))
	}
	err = errors.Join(r.subnet.Write(file), file.Close())
	if written != target {
		defer os.Remove(written)
		if err == nil {
			err = os.Rename(written, target)
		}
	}
	if err != nil {
		return fmt.Errorf("--save %s: %w", o.save, err)
	}
	return nil
}
