package uverbs

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Local returns the machine that the program runs on. Off Linux it has no devices.
func Local() host.Host { return host.Local() }

// DeviceInfo is a device as the host lists it.
type DeviceInfo struct {
	Name   string // such as mlx5_0
	Node   string // such as /dev/infiniband/uverbs0
	Driver string // such as mlx5; empty if unknown
	// Err is why the device is not usable, or nil. It matches
	// errors.ErrUnsupported if we have no data path for the device.
	Err error
}

var driverNames = map[host.Driver]string{
	abi.DriverMLX5: "mlx5", abi.DriverMlx4: "mlx4", abi.DriverCxgb4: "cxgb4", abi.DriverMthca: "mthca",
	abi.DriverBnxtRe: "bnxt_re", abi.DriverOcrdma: "ocrdma", abi.DriverIrdma: "irdma", abi.DriverVmwPvrdma: "vmw_pvrdma",
	abi.DriverQedr: "qedr", abi.DriverHns: "hns", abi.DriverUsnic: "usnic", abi.DriverRXE: "rxe", abi.DriverHfi1: "hfi1",
	abi.DriverQib: "qib", abi.DriverEfa: "efa", abi.DriverSiw: "siw", abi.DriverErdma: "erdma",
}

// Devices lists every RDMA device of a host, usable or not. None is no error.
func Devices(h host.Host) ([]DeviceInfo, error) {
	devices, err := h.Devices()
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	infos := make([]DeviceInfo, len(devices))
	for i, device := range devices {
		infos[i] = describe(h, device)
		if file, err := openNode(h, device); err != nil {
			infos[i].Err = err
		} else if err := file.Close(); err != nil {
			infos[i].Err = err
		}
	}
	return infos, nil
}

// describe judges a device without opening it.
func describe(h host.Host, device host.Device) DeviceInfo {
	info := DeviceInfo{Name: device.Name, Node: device.Node, Driver: driverNames[device.Driver]}
	if device.Node == "" {
		info.Err = missingNode(h)
	} else if _, err := providerFor(h, device); err != nil {
		info.Err = unsupportedError(err.Error())
	}
	return info
}

type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }
func (unsupportedError) Unwrap() error   { return errors.ErrUnsupported }

// missingNode says why a device has no uverbs node. With ib_uverbs loaded, Linux
// leaves out only the devices that have no verbs (ib_uverbs_add_one).
func missingNode(h host.Host) error {
	if _, err := fs.Stat(h.Sysfs(), "class/infiniband_verbs"); err != nil {
		return fmt.Errorf("it has no uverbs node: %w; load the ib_uverbs module", fs.ErrNotExist)
	}
	return unsupportedError("it has no uverbs node, and serves only management tools")
}

func openNode(h host.Host, device host.Device) (host.File, error) {
	if device.Node == "" {
		return nil, missingNode(h)
	}
	file, err := h.Open(device.Node)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("%w; sysfs lists it, so give the container this node (--device %s)", err, device.Node)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; check the node's mode, and the container's device rules", err)
	}
	return file, err
}
