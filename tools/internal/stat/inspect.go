package stat

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/locality"
)

// inspect asks the device what it will tell, and sysfs for the rest. It cannot
// fail: what goes wrong is part of the description.
func inspect(h host.Host, info uverbs.DeviceInfo) adapter {
	dir := folder{h.Sysfs(), "class/infiniband/" + info.Name}
	a := adapter{name: info.Name, values: dir.values(adapterSources)}
	a.values["hca_id"] = info.Name
	a.values.setText("driver", info.Driver)
	a.values.setText("pci_location", dir.pciLocation())
	a.values.setPlace(h, info.Name)
	a.resources, _ = h.Resources(info.Name) // absent without netlink

	numbers := dir.sub("ports").numbered()
	dev, err := uverbs.Open(h, info.Name)
	if info.Node == "" {
		a.values.setProblem(info.Err) // it says the same, and nothing was there to open
	} else {
		a.values.setProblem(cmp.Or(err, info.Err))
	}
	if err == nil {
		defer dev.Close()
		attrs := dev.Attrs()
		a.values["fw_ver"] = cmp.Or(dir.read("fw_ver"), attrs.Firmware) // sysfs has the vendor's own form
		maps.Copy(a.values, deviceValues(&attrs))
		a.values.setServices(dev.Services())
		if len(numbers) == 0 {
			for n := range attrs.Ports {
				numbers = append(numbers, n+1)
			}
		}
	}
	if len(numbers) > 0 {
		a.values["num_phys_ports"] = len(numbers)
	}
	for _, n := range numbers {
		p := inspectPort(dev, dir.sub("ports", fmt.Sprint(n)), ib.Port(n))
		p.counters, _ = h.Counters(info.Name, p.number) // some drivers keep none
		a.ports = append(a.ports, p)
	}
	return a
}

// inspectPort takes a nil dev for a device that could not be opened.
func inspectPort(dev *uverbs.Device, dir folder, number ib.Port) port {
	p := port{number: number, values: dir.values(portSources)}
	p.values["port"] = number
	if dev != nil {
		attrs, err := dev.Port(number)
		if err == nil {
			maps.Copy(p.values, portValues(&attrs))
		}
		entries, gidErr := dev.GIDs(number)
		for _, e := range entries {
			g := gid{Index: e.Index, GID: e.GID, Type: &e.Type, Interface: e.Interface}
			if err == nil && attrs.LinkLayer == ib.LinkUnspecified { // where the kernel calls every GID InfiniBand's
				g.Type = nil
			}
			p.gids = append(p.gids, g)
		}
		p.values.setProblem(cmp.Or(err, gidErr))
	}
	if p.gids == nil {
		p.gids = dir.gids()
	}
	return p
}

func (v values) setText(name, text string) {
	if text != "" {
		v[name] = text
	}
}

// setServices lists the types of QP, and what SRD can do, which differs between generations of EFA.
func (v values) setServices(services []uverbs.Service) {
	var types []string
	for _, s := range services {
		types = append(types, s.Type.String())
		if s.Type != uverbs.SRD {
			continue
		}
		var ops []string
		for _, op := range s.Ops {
			ops = append(ops, op.String())
		}
		v["srd_operations"], v["srd_max_send"], v["srd_max_rdma"], v["srd_max_inline"] = ops, s.MaxSend, s.MaxRDMA, s.Limits.Inline
		v["srd_max_sends"], v["srd_max_receives"] = s.Limits.Sends, s.Limits.Recvs
	}
	if types != nil {
		v["qp_types"] = types
	}
}

func (v values) setPlace(h host.Host, device string) {
	place := locality.OfAdapter(h, device)
	v.setText("pci_path", strings.Join(place.Path, "/"))
	if place.Node != locality.NoNode {
		v["numa_node"] = place.Node
	}
	var gpus []string
	for _, gpu := range place.Nearest(locality.GPUs(h)) {
		gpus = append(gpus, gpu.Address())
	}
	if len(gpus) > 0 && len(place.Path) > 0 {
		v["nearest_gpus"] = gpus
	}
}

func (v values) setProblem(err error) {
	if failure, ok := errors.AsType[*uverbs.Error](err); ok { // without the device's name again
		err = errors.New(strings.TrimPrefix(failure.Error(), failure.Object+": "))
	}
	if err != nil {
		v["problem"] = err.Error()
	}
}

func deviceValues(a *uverbs.DeviceAttrs) values {
	resizesSRQs := 0
	if a.Capabilities&abi.DeviceSRQResize != 0 {
		resizesSRQs = 1
	}
	return values{
		"vendor_id": a.Vendor, "vendor_part_id": a.Part, "hw_ver": a.HardwareRev,
		"node_guid": a.NodeGUID, "sys_image_guid": a.SystemGUID, "flags": a.Capabilities,

		"max_num_qp": a.MaxQP, "max_qp_ous_wr": a.MaxQPWR, "max_num_sg_ent": a.MaxSGE, "max_num_sg_ent_rd": a.MaxReadSGE,
		"max_num_srq": a.MaxSRQ, "max_wqe_per_srq": a.MaxSRQWR, "max_srq_sentries": a.MaxSRQSGE, "srq_resize_supported": resizesSRQs,
		"max_num_cq": a.MaxCQ, "max_num_ent_cq": a.MaxCQE,
		"max_num_mr": a.MaxMR, "max_mr_size": a.MaxMRSize, "page_size_cap": a.PageSizes, "max_mw_num": a.MaxMW,
		"max_pd_num": a.MaxPD, "max_ah_num": a.MaxAH, "max_pkeys": a.MaxPKeys,
		"local_ca_ack_delay": uint8(a.AckDelay), "atomic_cap": uint8(a.Atomics),
		"max_qp_ous_rd_atom": a.MaxResponderReads, "max_res_rd_atom": a.MaxDeviceReads, "max_qp_init_rd_atom": a.MaxInitiatorReads,
		"max_mcast_grp_num": a.MaxGroups, "max_mcast_qp_attach_num": a.MaxGroupQPs, "max_total_mcast_qp_attach_num": a.MaxAttachments,

		"max_ee_num": a.Legacy.MaxEE, "max_rdd_num": a.Legacy.MaxRDD,
		"max_ee_ous_rd_atom": a.Legacy.MaxEEResponderReads, "max_ee_init_rd_atom": a.Legacy.MaxEEInitiatorReads,
		"max_raw_ipv6_qp": a.Legacy.MaxRawIPv6QP, "max_raw_ethy_qp": a.Legacy.MaxRawEthertypeQP,
		"max_num_fmr": a.Legacy.MaxFMR, "max_num_map_per_fmr": a.Legacy.MaxMapsPerFMR,
	}
}

func portValues(a *uverbs.PortAttrs) values {
	v := values{
		"port_state": stateName(a.State), "phys_state": a.Phys.String(), "link_layer": a.LinkLayer.String(),
		"sm_lid": uint16(a.SMLID), "port_lid": uint16(a.LID), "port_lmc": a.LMC, "sm_sl": uint8(a.SMSL),
		"max_mtu": a.MaxMTU.Bytes(), "active_mtu": a.ActiveMTU.Bytes(), "max_msg_sz": a.MaxMessage,
		"capability_mask": a.Capabilities, "max_vl_num": a.VLCap,
		"bad_pkey_counter": a.PKeyViolations, "qkey_viol_counter": a.QKeyViolations,
		"pkey_tbl_len": a.PKeys, "gid_tbl_len": a.GIDs,
		"subnet_timeout": uint8(a.SubnetTimeout), "initTypeReply": a.InitTypeReply,
	}
	if a.Gbps() > 0 { // in the words of sysfs, which is all that a closed device has
		v["rate"] = fmt.Sprintf("%g Gb/sec (%dX %v)", a.Gbps(), a.Width.Lanes(), a.Speed)
	}
	return v
}

// stateName returns vstat's word for a port's state.
func stateName(state ib.PortState) string {
	return cmp.Or(map[ib.PortState]string{
		ib.PortDown: "PORT_DOWN", ib.PortInit: "PORT_INITIALIZE", ib.PortArmed: "PORT_ARMED",
		ib.PortActive: "PORT_ACTIVE", ib.PortActiveDefer: "PORT_ACTIVE_DEFER",
	}[state], "UNKNOWN")
}
