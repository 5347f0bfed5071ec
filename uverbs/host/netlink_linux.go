package host

import (
	"encoding/binary"
	"errors"
	"io/fs"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The numbers of rdma/rdma_netlink.h that package nl lacks.
const (
	cmdGetChardev   = 15
	attrChardevType = 69
	attrChardevName = 70
	attrChardevABI  = 71
	attrDriverID    = 73
)

// dump repeats a listing that a device's arrival or departure interrupted.
func dump[T any](list func() (T, error)) (result T, err error) {
	for range 5 {
		if result, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}

func netlinkDevices(sys fs.FS) ([]Device, error) {
	links, err := dump(netlink.RdmaLinkList)
	if err != nil {
		return nil, err
	}
	var devices []Device
	for _, link := range links {
		device, err := netlinkChardev(link.Attrs)
		if err != nil { // ib_uverbs is not loaded, or Linux is older than 5.3
			device = sysfsDevice(sys, link.Attrs.Name)
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func netlinkChardev(link netlink.RdmaLinkAttrs) (Device, error) {
	request := nl.NewNetlinkRequest(nl.RDMA_NL_NLDEV<<nl.RDMA_NL_GET_CLIENT_SHIFT|cmdGetChardev, 0)
	request.AddData(nl.NewRtAttr(nl.RDMA_NLDEV_ATTR_DEV_INDEX, nl.Uint32Attr(link.Index)))
	request.AddData(nl.NewRtAttr(attrChardevType, nl.ZeroTerminated("uverbs")))
	replies, err := request.Execute(unix.NETLINK_RDMA, 0)
	if err != nil {
		return Device{}, err
	}
	if len(replies) == 0 {
		return Device{}, unix.ENODATA
	}
	attrs, err := nl.ParseRouteAttr(replies[0])
	if err != nil {
		return Device{}, err
	}
	device := Device{Name: link.Name}
	for _, attr := range attrs {
		switch attr.Attr.Type {
		case attrChardevName:
			device.Node = nodeDir + unix.ByteSliceToString(attr.Value)
		case attrChardevABI:
			device.DriverABI = int(binary.NativeEndian.Uint64(attr.Value))
		case attrDriverID:
			device.Driver = Driver(binary.NativeEndian.Uint32(attr.Value))
		}
	}
	return device, nil
}

func netlinkCounters(device string, port ib.Port) (map[string]uint64, error) {
	link, err := dump(func() (*netlink.RdmaLink, error) { return netlink.RdmaLinkByName(device) })
	if err != nil {
		return nil, err
	}
	stats, err := netlink.RdmaPortStatisticList(link, uint32(port))
	if err != nil {
		return nil, err
	}
	return stats.Statistics, nil
}

func netlinkResources(device string) (map[string]uint64, error) {
	summaries, err := dump(netlink.RdmaResourceList)
	if err != nil {
		return nil, err
	}
	for _, summary := range summaries {
		if summary.Name == device {
			return summary.RdmaResourceSummaryEntries, nil
		}
	}
	return nil, unix.ENODEV
}
