package nldev

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Device is an adapter's device or, with a name for Management, the second device
// of a multi-plane adapter. That has the same ports, and no verbs.
type Device struct {
	*kernel.Device
	Management string
}

// indexed is a device that a request has chosen.
type indexed struct {
	Device
	index uint32
}

// handle starts every message about a device.
func (d indexed) handle() attrs {
	return attrs{}.u32(abi.NLAttrDevIndex, d.index).text(abi.NLAttrDevName, cmp.Or(d.Management, d.Name))
}

func (s *Socket) device(r *request) (indexed, error) {
	index, given := r.number(abi.NLAttrDevIndex)
	if !given || index >= uint32(len(s.devices)) || !s.devices[index].Present() {
		return indexed{}, syscall.EINVAL
	}
	return indexed{s.devices[index], index}, nil
}

// deviceAndPort returns port 0 if the request names none.
func (s *Socket) deviceAndPort(r *request) (indexed, ib.Port, error) {
	d, err := s.device(r)
	port, given := r.number(abi.NLAttrPortIndex)
	if err == nil && given && (port == 0 || port > uint32(len(d.NetDevices))) {
		err = syscall.EINVAL
	}
	return d, ib.Port(port), err
}

// eachDevice describes the device that a request names, or in a dump all.
func (s *Socket) eachDevice(r *request, describe func(indexed) attrs) (all []attrs, err error) {
	if !r.dump {
		d, err := s.device(r)
		if err != nil {
			return nil, err
		}
		return []attrs{describe(d)}, nil
	}
	for i, d := range s.devices {
		if d.Present() {
			all = append(all, describe(indexed{d, uint32(i)}))
		}
	}
	return all, nil
}

// describeDevice follows fill_dev_info.
func describeDevice(d indexed) attrs {
	const unspecifiedNode = 7 // RDMA_NODE_UNSPECIFIED
	id, protocol := &d.Identity, "ib"
	if id.Node.LinkLayer == ib.Ethernet {
		protocol = "roce"
	}
	a := d.handle().u32(abi.NLAttrPortIndex, uint32(len(d.NetDevices))).u64(abi.NLAttrCapFlags, id.Capabilities)
	if id.OwnProtocol {
		return a.u64(abi.NLAttrNodeGUID, uint64(id.NodeGUID)).u64(abi.NLAttrSysImageGUID, 0).u8(abi.NLAttrDevNodeType, unspecifiedNode).u8(abi.NLAttrDevDim, 0)
	}
	return a.text(abi.NLAttrFWVersion, id.Node.Firmware.String()).u64(abi.NLAttrNodeGUID, uint64(id.NodeGUID)).u64(abi.NLAttrSysImageGUID, uint64(id.Node.SystemGUID)).
		u8(abi.NLAttrDevNodeType, uint8(id.Node.Type)).u8(abi.NLAttrDevDim, 0).text(abi.NLAttrDevProtocol, protocol)
}

func (s *Socket) ports(r *request) (all []attrs, err error) {
	d, port, err := s.deviceAndPort(r)
	if err != nil || !r.dump && port == 0 {
		return nil, syscall.EINVAL
	}
	for _, n := range d.NetDevices {
		if r.dump || n.Port.Number == port {
			all = append(all, describePort(d, n))
		}
	}
	return all, nil
}

// describePort follows fill_port_info. IPoIB's interface is not the port's own.
func describePort(d indexed, n kernel.NetDevice) attrs {
	p := d.Ops.QueryPort(n.Port)
	if d.Management != "" {
		p.PortCapFlags &^= uint32(mad.IsSMDisabled | mad.HasCM)
	}
	a := d.handle().u32(abi.NLAttrPortIndex, uint32(n.Port.Number)).u8(abi.NLAttrPortState, p.State).u8(abi.NLAttrPortPhysState, p.PhysState)
	if ib.LinkLayer(p.LinkLayer) != ib.InfiniBand {
		if d.Borrowed || d.Identity.OwnProtocol {
			return a
		}
		return a.u32(abi.NLAttrNdevIndex, uint32(n.Index)).text(abi.NLAttrNdevName, n.Name)
	}
	return a.u64(abi.NLAttrCapFlags, uint64(p.PortCapFlags)).u64(abi.NLAttrSubnetPrefix, n.Port.GIDPrefix).
		u32(abi.NLAttrLID, uint32(p.LID)).u32(abi.NLAttrSMLID, uint32(p.SMLID)).u8(abi.NLAttrLMC, p.LMC)
}

// chardev follows nldev_get_chardev, for the two types that libraries ask about.
func (s *Socket) chardev(r *request) ([]attrs, error) {
	kind, typed := r.attrs[abi.NLAttrChardevType]
	_, ofDevice := r.number(abi.NLAttrDevIndex)
	d, err := s.device(r)
	if r.dump || !typed || ofDevice && err != nil {
		return nil, syscall.EINVAL
	}
	var a attrs
	var name string
	switch kind := strings.TrimRight(string(kind), "\x00"); {
	case kind == "rdma_cm" && !ofDevice:
		name, a = kind, a.u64(abi.NLAttrChardevABI, abi.CMABIVersion)
	case kind == "uverbs" && ofDevice && d.Management == "":
		name, a = path.Base(d.Node), a.u64(abi.NLAttrChardevABI, uint64(d.DriverABI)).u32(abi.NLAttrUverbsDriverID, uint32(d.Driver))
	}
	for _, n := range s.kernel.Nodes() {
		if path.Base(n.Path) == name {
			number := uint64(n.Minor&0xff) | uint64(n.Major)<<8 | uint64(n.Minor&^0xff)<<12 // huge_encode_dev
			return []attrs{a.u64(abi.NLAttrChardev, number).text(abi.NLAttrChardevName, name)}, nil
		}
	}
	return nil, syscall.EOPNOTSUPP
}

// statistics follows stat_get_doit_default_counter. No counter is ever bound to a queue pair.
func (s *Socket) statistics(r *request) ([]attrs, error) {
	d, port, err := s.deviceAndPort(r)
	_, ofQPs := r.attrs[abi.NLAttrStatRes]
	switch {
	case err != nil || r.dump && !ofQPs || !r.dump && port == 0:
		return nil, syscall.EINVAL
	case r.dump:
		return nil, nil
	}
	a := d.handle().u32(abi.NLAttrPortIndex, uint32(port))
	if ofQPs {
		return []attrs{a.u32(abi.NLAttrStatMode, 0)}, nil
	}
	var list attrs
	counters := d.Ops.Counters(port)
	for _, name := range slices.Sorted(maps.Keys(counters)) {
		entry := attrs{}.text(abi.NLAttrStatHwcounterEntryName, name).u64(abi.NLAttrStatHwcounterEntryValue, counters[name])
		list = list.bytes(abi.NLAttrStatHwcounterEntry, entry)
	}
	return []attrs{a.bytes(abi.NLAttrStatHwcounters, list)}, nil
}
