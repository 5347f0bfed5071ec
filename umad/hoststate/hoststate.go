// Package hoststate reads what one host knows of its own RDMA devices: their ports,
// counters, PCIe links, GIDs and MTUs. It works with any driver and link layer, sends
// nothing, and needs no privilege. Package check judges the result.
package hoststate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Host is a machine's RDMA devices at one time. It is plain data, in which a value
// that the driver does not give is zero.
type Host struct {
	Name    string   `json:"name"`
	Memlock uint64   `json:"memlock,omitzero,string"` // the reading process's limit, in bytes; zero is none
	Devices []Device `json:"devices"`
}

// Device is one RDMA device.
type Device struct {
	Name        string  `json:"name"`
	GUID        ib.GUID `json:"guid"`
	Description string  `json:"description"`
	Firmware    string  `json:"firmware,omitzero"`
	Board       string  `json:"board,omitzero"`
	IWARP       bool    `json:"iwarp,omitzero"` // it has Ethernet ports, but not RoCE's GIDs
	Ports       []Port  `json:"ports"`

	// [Host.ReadSetup] fills the rest.

	// PCI lists the adapter's function and then each bridge above it.
	PCI []Function `json:"pci,omitzero"`
	// Problem says why the device could not be asked for its GIDs and MTUs.
	Problem string `json:"problem,omitzero"`
}

// Port is one port of a [Device].
type Port struct {
	Number ib.Port `json:"port"`
	Layer  string  `json:"link_layer"` // in the words of sysfs
	// Latest is the last sample, and Earlier the one before it, if there is one.
	Latest  Sample `json:"latest"`
	Earlier Sample `json:"earlier,omitzero"`

	// [Host.ReadSetup] fills the rest.

	MTU    int   `json:"mtu,omitzero"` // RDMA's, in bytes
	MaxMTU int   `json:"max_mtu,omitzero"`
	GIDs   []GID `json:"gids,omitzero"`
}

// GID is a filled slot of a port's GID table.
type GID struct {
	Index     int        `json:"index"`
	GID       ib.GID     `json:"gid"`
	Type      ib.GIDType `json:"type"`
	Interface string     `json:"interface,omitzero"`
}

// unknownLayer is what sysfs says of an EFA's port.
const unknownLayer = "Unknown"

// IsEthernet reports whether the port carries RoCE or iWARP.
func (p *Port) IsEthernet() bool { return p.Layer == ib.Ethernet.String() }

// Read lists a host's devices, and samples each port once. Unless they are zero,
// device and port leave out all others.
func Read(h host.Host, device string, port ib.Port) (*Host, error) {
	devices, err := h.Devices()
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	s := &Host{Name: h.Name()}
	if limit := h.Limits().Memlock; limit != host.Unlimited {
		s.Memlock = max(limit, 1)
	}
	for _, listed := range devices {
		if device != "" && listed.Name != device {
			continue
		}
		d := readDevice(deviceFolder(h, listed.Name), listed.Name)
		d.Ports = slices.DeleteFunc(d.Ports, func(p Port) bool { return port != 0 && p.Number != port })
		if port == 0 || len(d.Ports) > 0 {
			s.Devices = append(s.Devices, d)
		}
	}
	s.sample(h)
	return s, nil
}

func readDevice(dir folder, name string) Device {
	d := Device{
		Name: name, Description: dir.text("node_desc"), Firmware: dir.text("fw_ver"), Board: dir.text("board_id"),
		IWARP: dir.text("node_type") == "4: RNIC",
	}
	d.GUID, _ = ib.ParseGUID(dir.text("node_guid"))
	for _, entry := range dir.list("ports") {
		if number, err := strconv.ParseUint(entry, 10, 8); err == nil {
			d.Ports = append(d.Ports, Port{Number: ib.Port(number), Layer: dir.text("ports", entry, "link_layer")})
		}
	}
	slices.SortFunc(d.Ports, func(a, b Port) int { return cmp.Compare(a.Number, b.Number) })
	return d
}

// Ports yields each port with its device.
func (s *Host) Ports() iter.Seq2[*Device, *Port] {
	return func(yield func(*Device, *Port) bool) {
		for i := range s.Devices {
			d := &s.Devices[i]
			for j := range d.Ports {
				if !yield(d, &d.Ports[j]) {
					return
				}
			}
		}
	}
}

// NoSubnet reports whether there are ports, and none that could have a subnet to read.
func (s *Host) NoSubnet() (found bool) {
	for _, p := range s.Ports() {
		if !p.IsEthernet() && p.Layer != unknownLayer {
			return false
		}
		found = true
	}
	return found
}

// Resample samples each port again, once interval has passed since the last time.
// It fails only if ctx ends.
func (s *Host) Resample(ctx context.Context, h host.Host, interval time.Duration) error {
	var last time.Time
	for _, p := range s.Ports() {
		last = p.Latest.At
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(time.Until(last.Add(interval))):
	}
	s.sample(h)
	return nil
}

func (s *Host) sample(h host.Host) {
	for d, p := range s.Ports() {
		p.Earlier, p.Latest = p.Latest, readSample(h, d.Name, p)
	}
}

// ReadSetup adds the PCIe links, GIDs and MTUs. It opens each device for a moment, and
// clears a Memlock that the kernel turns out not to enforce.
func (s *Host) ReadSetup(h host.Host) {
	for i := range s.Devices {
		d := &s.Devices[i]
		d.PCI = readPCI(deviceFolder(h, d.Name))
		// Some devices have no verbs by design.
		if err := s.query(h, d); err != nil && !errors.Is(err, errors.ErrUnsupported) {
			d.Problem = err.Error()
		}
	}
}

func (s *Host) query(h host.Host, d *Device) error {
	dev, err := uverbs.Open(h, d.Name)
	if err != nil {
		return err
	}
	defer dev.Close()
	if s.Memlock != 0 && canExceed(dev, s.Memlock) {
		s.Memlock = 0
	}
	for i := range d.Ports {
		p := &d.Ports[i]
		attrs, portErr := dev.Port(p.Number)
		entries, gidErr := dev.GIDs(p.Number)
		if err := cmp.Or(portErr, gidErr); err != nil {
			return err
		}
		p.MTU, p.MaxMTU, p.GIDs = attrs.ActiveMTU.Bytes(), attrs.MaxMTU.Bytes(), nil
		for _, e := range entries {
			p.GIDs = append(p.GIDs, GID{e.Index, e.GID, e.Type, e.Interface})
		}
	}
	return nil
}

// canExceed tries a small limit, since a sandbox may show one that does not apply.
// Where it does apply, Linux refuses before it pins anything.
func canExceed(dev *uverbs.Device, limit uint64) bool {
	const mostTried = 64 << 20
	if limit > mostTried {
		return false
	}
	pd, err := dev.AllocPD() // closing the device frees it, and the region
	if err == nil {
		_, err = pd.Register(make([]byte, limit+1), 0)
	}
	return err == nil
}
