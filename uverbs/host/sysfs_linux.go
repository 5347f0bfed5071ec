package host

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	deviceClass = "class/infiniband"
	verbsClass  = "class/infiniband_verbs"
)

// readLine returns a one-line file without its newline, or nothing.
func readLine(fsys fs.FS, elem ...string) string {
	text, _ := fs.ReadFile(fsys, path.Join(elem...))
	return strings.TrimSpace(string(text))
}

func sysfsDevices(sys fs.FS) ([]Device, error) {
	entries, err := fs.ReadDir(sys, deviceClass)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var devices []Device
	for _, entry := range entries {
		devices = append(devices, sysfsDevice(sys, entry.Name()))
	}
	return devices, err
}

func sysfsDevice(sys fs.FS, name string) Device {
	device := Device{Name: name, Driver: sysfsDriver(sys, path.Join(deviceClass, name))}
	nodes, _ := fs.ReadDir(sys, verbsClass) // absent without ib_uverbs, and then so is the node
	for _, node := range nodes {
		if readLine(sys, verbsClass, node.Name(), "ibdev") == name {
			device.Node = nodeDir + node.Name()
			device.DriverABI, _ = strconv.Atoi(readLine(sys, verbsClass, node.Name(), "abi_version"))
			break
		}
	}
	return device
}

// busDrivers maps the driver bound to an adapter to the RDMA driver above it.
var busDrivers = map[string]Driver{
	"mlx5_core": abi.DriverMLX5, "mlx5_core.sf": abi.DriverMLX5, "mlx4_core": abi.DriverMlx4,
	"ib_mthca": abi.DriverMthca, "bnxt_en": abi.DriverBnxtRe, "cxgb4": abi.DriverCxgb4,
	"efa": abi.DriverEfa, "erdma": abi.DriverErdma, "hfi1": abi.DriverHfi1, "hns3": abi.DriverHns,
	"i40e": abi.DriverIrdma, "ice": abi.DriverIrdma, "ib_qib": abi.DriverQib, "qede": abi.DriverQedr,
	"vmw_pvrdma": abi.DriverVmwPvrdma,
}

// sysfsDriver works out the driver's number, which sysfs does not state.
func sysfsDriver(sys fs.FS, dir string) Driver {
	bound, _ := fs.ReadLink(sys, dir+"/device/driver")
	if driver, ok := busDrivers[path.Base(bound)]; ok {
		return driver
	}
	if isConnectX(readLine(sys, dir, "device/modalias")) {
		return abi.DriverMLX5
	}
	// A software device has no adapter. Its driver's name starts its
	// description and, by custom, its own name.
	for _, label := range []string{readLine(sys, dir, "node_desc"), path.Base(dir)} {
		switch {
		case strings.HasPrefix(label, "rxe"):
			return abi.DriverRXE
		case strings.HasPrefix(label, "siw"), strings.HasPrefix(label, "Software iWARP"):
			return abi.DriverSiw
		}
	}
	return abi.DriverUnknown
}

// isConnectX reports whether a PCI alias is that of an adapter that mlx5 drives:
// Connect-IB, ConnectX-4 and later, or BlueField.
func isConnectX(modalias string) bool {
	var vendor, device uint32
	if _, err := fmt.Sscanf(modalias, "pci:v%8Xd%8X", &vendor, &device); err != nil || vendor != 0x15b3 {
		return false
	}
	return 0x1011 <= device && device <= 0x10ff || device>>8 == 0xa2
}

func sysfsCounters(sys fs.FS, device string, port ib.Port) (map[string]uint64, error) {
	portDir := path.Join(deviceClass, device, "ports", strconv.Itoa(int(port)))
	if _, err := fs.Stat(sys, portDir); err != nil {
		return nil, err
	}
	files, _ := fs.ReadDir(sys, portDir+"/hw_counters") // some drivers keep none
	counters := make(map[string]uint64, len(files))
	for _, file := range files {
		if file.Name() == "lifespan" { // a setting: how long the others are cached
			continue
		}
		if n, err := strconv.ParseUint(readLine(sys, portDir, "hw_counters", file.Name()), 10, 64); err == nil {
			counters[file.Name()] = n
		}
	}
	return counters, nil
}
