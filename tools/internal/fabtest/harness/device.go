package harness

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/rdm"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// Provider is a word of -p: libfabric's name for a provider, or a driver's.
type Provider string

// The providers that are no driver's name.
const (
	Verbs Provider = "verbs" // any device with RC
	RxM   Provider = "ofi_rxm"
)

func (p Provider) drives(device *uverbs.Device) bool {
	return p == "" || string(p) == device.Info().Driver || (p == Verbs || p == RxM) && device.Can(uverbs.RC)
}

// fabricOf returns libfabric's name for the fabric of a port.
func fabricOf(end *traffic.End) string {
	gids, _ := end.Device.GIDs(end.Port.Port) // a port with none is on no fabric
	switch {
	case end.Device.Can(uverbs.SRD):
		return "efa"
	case len(gids) == 0:
		return "none"
	}
	return fmt.Sprintf("IB-%#x", gids[0].GID.Prefix())
}

// followPath takes the device from the control connection, if that runs over RDMA.
func (t *T) followPath() {
	stream, ok := t.session.conn.(*cm.Stream)
	if !ok {
		return
	}
	path := stream.Path()
	if t.Device != "" && t.Device != path.Device {
		t.Check(fmt.Errorf("the route to %v goes through %s and not %s; pick a device by its address with -s, or use -b: %w",
			path.Remote.Addr(), path.Device, t.Device, syscall.ENODEV))
	}
	if t.Partition != 0 && t.Partition != path.PKey.Partition() {
		t.Check(fmt.Errorf("the connection manager takes the partition from the IP address, and %v is in %v; use an address in %v, or -b: %w",
			path.Local.Addr(), path.PKey.Partition(), t.Partition, syscall.EINVAL))
	}
	t.Device, t.Port, t.pathKey, t.pathSL = path.Device, path.Port, path.PKey, path.SL
}

// findDevice opens the first device that -d, -p and -f allow.
func (t *T) findDevice() *traffic.End {
	names := []string{t.Device}
	if t.Device == "" && string(t.Provider)+t.Fabric != "" {
		for _, d := range Must(uverbs.Devices(t.Host))(t) {
			if d.Err == nil {
				names = append(names, d.Name)
			}
		}
	}
	var others []string
	for i, name := range names {
		end := Must(traffic.Open(t.Host, traffic.Config{Device: name, Port: t.Port}))(t)
		fabric := fabricOf(end)
		if t.Provider.drives(end.Device) && (t.Fabric == "" || strings.EqualFold(t.Fabric, fabric)) {
			return end
		}
		if i > 0 || len(names) == 1 { // the default device comes again under its name
			others = append(others, fmt.Sprintf("%s is %s on %s", end.Device.Name(), end.Device.Info().Driver, fabric))
		}
		t.Check(end.Close())
	}
	t.Skipf("no device fits -p and -f: %s", strings.Join(others, ", "))
	return nil
}

// open opens the device, and agrees with the peer on the longest message.
func (t *T) open(test Test) {
	t.followPath()
	t.end = t.findDevice()
	t.closeLater(t.end)
	t.Dev, t.PD, t.Port = t.end.Device, t.end.PD, t.end.Port.Port
	t.session.Used = Must(t.traffic().On(t.end.Port.LinkLayer, cmp.Or(t.pathKey, t.session.Used.PKey)))(t)

	transport := map[EndpointType]uverbs.QPType{Msg: uverbs.RC, Dgram: uverbs.UD, RDM: rdm.Transport(t.Dev)}[t.Type]
	if !t.Dev.Can(transport) {
		t.Skipf("%s has no %s endpoint; use -e rdm", t.Dev.Name(), t.Type)
	}
	t.service = Must(t.Dev.Service(transport))(t)
	t.Inject = min(t.Inject, cmp.Or(t.service.Limits.Inline, t.Inject))
	longest := Must(t.end.MaxMessage(transport, uverbs.OpSend))(t)
	if test.Operations != nil {
		longest = max(longest, t.service.MaxRDMA)
	}
	t.MaxSize = int(min(longest, 1<<30))
	t.MaxSize = int(min(uint(t.MaxSize), Swap(t, uint(t.MaxSize))))
}

// Need ends the test as not run unless both ends' endpoints have the operations.
func (t *T) Need(ops ...uverbs.Op) {
	if ours := t.service.Has(ops...); !Swap(t, ours) || !ours {
		t.Skipf("a device has no %v", ops[len(ops)-1])
	}
}
