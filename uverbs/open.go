package uverbs

import (
	"errors"
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Open opens the device of that name. For "" it opens the first usable one that
// has an active port or, if none has, the first usable one.
//
// By name it also opens the devices of other vendors, where their drivers let
// it. Those answer queries and create nothing.
func Open(h host.Host, name string) (*Device, error) {
	devices, err := h.Devices()
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	if name == "" {
		return openDefault(h, devices)
	}
	var names []string
	for _, device := range devices {
		if device.Name == name {
			return open(h, device, describe(h, device))
		}
		names = append(names, device.Name)
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%w named %q; the host has none", ErrNoDevice, name)
	}
	return nil, fmt.Errorf("%w named %q; there are %s", ErrNoDevice, name, strings.Join(names, ", "))
}

// openDefault looks for an active port because each port of a ConnectX is a
// device of its own, and the first is often not cabled.
func openDefault(h host.Host, devices []host.Device) (*Device, error) {
	var inactive *Device
	var failures []error
	for _, device := range devices {
		info := describe(h, device)
		if info.Err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", info.Name, info.Err))
			continue
		}
		switch d, err := open(h, device, info); {
		case err != nil:
			failures = append(failures, err)
		case len(devices) == 1 || d.hasActivePort():
			if inactive != nil {
				_ = inactive.Close() // it holds nothing
			}
			return d, nil
		case inactive == nil:
			inactive = d
		default:
			_ = d.Close()
		}
	}
	switch {
	case inactive != nil:
		return inactive, nil
	case len(failures) > 0:
		return nil, fmt.Errorf("%w is usable:\n%w", ErrNoDevice, errors.Join(failures...))
	}
	return nil, fmt.Errorf("%w on this host", ErrNoDevice)
}

func (d *Device) hasActivePort() bool {
	port, err := d.queryPort(0)
	return err == nil && port.whyInactive() == nil
}
