package uverbs

import (
	"fmt"
	"io/fs"
	"sync"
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

// pkeyChoices remembers what choosePKey found, so that each QP of many need not
// search the table. The device forgets the choices when a table changes.
type pkeyChoices struct {
	mu    sync.Mutex // held during a search, so that forget comes before or after all of it
	slots map[pkeyQuery]pkeySlot
}

type pkeyQuery struct {
	port      ib.Port
	partition ib.PKey
}

type pkeySlot struct {
	index int
	key   ib.PKey
}

func (c *pkeyChoices) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.slots = nil
}

// choosePKey finds the port's best key of a partition, or of any for zero.
func (d *Device) choosePKey(port *PortAttrs, partition ib.PKey) (int, ib.PKey, error) {
	choices, query := &d.pkeys, pkeyQuery{port.Port, partition}
	choices.mu.Lock()
	defer choices.mu.Unlock()
	if slot, known := choices.slots[query]; known {
		// The event of a change may still be on its way, so the slot is read again.
		if key, err := d.readPKey(port.Port, slot.index); err != nil || key == slot.key {
			return slot.index, key, err
		}
	}
	slot, err := d.searchPKeys(port, partition)
	switch {
	case err != nil:
		return 0, 0, err
	case slot.key == 0 && partition == 0:
		return 0, 0, nil // no subnet manager has filled the table yet
	case slot.key == 0:
		return 0, 0, fmt.Errorf("%w: port %d is no member of partition %v", syscall.EINVAL, port.Port, partition.Partition())
	case choices.slots == nil:
		choices.slots = map[pkeyQuery]pkeySlot{}
	}
	choices.slots[query] = slot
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
