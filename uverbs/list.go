package uverbs

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/mlx5"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/rxe"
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
	known, supported := map[host.Driver]int{abi.DriverMLX5: mlx5.ABI, abi.DriverRXE: rxe.ABI}[device.Driver]
	var reason string
	switch {
	case device.Node == "":
		info.Err = missingNode(h)
		return info
	case !supported && info.Driver == "":
		reason = "its driver is unknown; only mlx5 and rxe have a data path"
	case !supported:
		reason = fmt.Sprintf("its driver is %s; only mlx5 and rxe have a data path", info.Driver)
	case device.DriverABI != known:
		reason = fmt.Sprintf("the kernel's %s driver has ABI version %d, and we know version %d", info.Driver, device.DriverABI, known)
	case device.Driver == abi.DriverMLX5 && runtime.GOARCH != "amd64" && runtime.GOARCH != "arm64" && h == host.Local():
		reason = "mlx5 needs device fences, which exist for amd64 and arm64 only"
	default:
		return info
	}
	info.Err = unsupportedError(reason)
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
