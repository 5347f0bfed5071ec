package uverbs

import (
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// portCache remembers active ports and their P_Keys until the kernel reports a
// change. On a ConnectX one query of a port takes five firmware commands, which
// is more than all the rest of a connection.
type portCache struct {
	mu    sync.Mutex // held during a query, so that forget comes before or after all of it
	ports map[ib.Port]PortAttrs
	pkeys map[pkeyQuery]pkeySlot
}

func (c *portCache) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.ports)
	clear(c.pkeys)
}

// knownPort is queryPort for the calls that set up each QP and AH. The counters
// in its answer may be old, and so may an Ethernet port's MTU, whose change has no event.
func (d *Device) knownPort(port ib.Port) (PortAttrs, error) {
	if d.readEvents() != nil { // the device's goroutine may not have got to them yet
		return d.queryPort(port)
	}
	c := &d.known
	c.mu.Lock()
	defer c.mu.Unlock()
	if attrs, known := c.ports[port]; known {
		return attrs, nil
	}
	attrs, err := d.queryPort(port)
	if err == nil && attrs.State == ib.PortActive { // a port that is not passes through states without an event
		if c.ports == nil {
			c.ports = map[ib.Port]PortAttrs{}
		}
		c.ports[port], c.ports[attrs.Port] = attrs, attrs
	}
	return attrs, err
}

// portWithMTU is knownPort with the present MTU.
func (d *Device) portWithMTU(port ib.Port) (PortAttrs, error) {
	attrs, err := d.knownPort(port)
	if err == nil && attrs.LinkLayer == ib.Ethernet {
		return d.queryPort(attrs.Port)
	}
	return attrs, err
}
