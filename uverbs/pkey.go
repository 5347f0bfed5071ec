package uverbs

import (
	"fmt"
	"io/fs"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// PKeys returns a port's P_Key table. Empty slots are zero.
func (d *Device) PKeys(port ib.Port) (table []ib.PKey, err error) {
	err = d.do("read P_Keys", func() error {
		attrs, err := d.queryPort(port)
		if err != nil {
			return err
		}
		for index := range attrs.PKeys {
			key, err := d.readPKey(attrs.Port, index)
			if err != nil {
				return err
			}
			table = append(table, key)
		}
		return nil
	})
	return table, err
}

// readPKey reads one slot, which costs a command to the adapter's firmware.
func (d *Device) readPKey(port ib.Port, index int) (ib.PKey, error) {
	text, err := fs.ReadFile(d.host.Sysfs(), fmt.Sprintf("class/infiniband/%s/ports/%d/pkeys/%d", d.info.Name, port, index))
	if err != nil {
		return 0, err
	}
	return ib.ParsePKey(string(text))
}

type pkeyQuery struct {
	port      ib.Port
	partition ib.PKey
}

type pkeySlot struct {
	index int
	key   ib.PKey
}

// choosePKey finds the port's best key of a partition, or of any for zero. The
// port is from knownPort, which has read the events that outdate an earlier choice.
func (d *Device) choosePKey(port *PortAttrs, partition ib.PKey) (int, ib.PKey, error) {
	c, query := &d.known, pkeyQuery{port.Port, partition}
	c.mu.Lock()
	defer c.mu.Unlock()
	if slot, known := c.pkeys[query]; known {
		return slot.index, slot.key, nil
	}
	slot, err := d.searchPKeys(port, partition)
	switch {
	case err != nil:
		return 0, 0, err
	case slot.key == 0 && partition == 0:
		return 0, 0, nil // no subnet manager has filled the table yet
	case slot.key == 0:
		return 0, 0, fmt.Errorf("%w: port %d is no member of partition %v", syscall.EINVAL, port.Port, partition.Partition())
	case c.pkeys == nil:
		c.pkeys = map[pkeyQuery]pkeySlot{}
	}
	c.pkeys[query] = slot
	return slot.index, slot.key, nil
}

// searchPKeys returns the first full membership, or else the first limited one.
// Index 0 is not assumed: it is often limited, and two limited members cannot
// reach each other.
func (d *Device) searchPKeys(port *PortAttrs, partition ib.PKey) (limited pkeySlot, err error) {
	for index := range port.PKeys {
		switch key, err := d.readPKey(port.Port, index); {
		case err != nil:
			return pkeySlot{}, err
		case key.Partition() == 0 || partition != 0 && key.Partition() != partition.Partition():
		case key.IsFull():
			return pkeySlot{index, key}, nil
		case limited.key == 0:
			limited = pkeySlot{index, key}
		}
	}
	return limited, nil
}
