// Package smconf reads OpenSM's files. Of an opensm.conf it takes qos, the qos_*
// options, lmc, max_op_vls, subnet_prefix and routing_engine, and the files of
// partitions and of root switches that it names. Any other option that would
// change the subnet gets a [Warning].
//
// [Config.Tables] gives the tables that OpenSM would write to a port, after its
// fallbacks, cuts and masks. The simulator's subnet manager programs them, and
// a check can compare them with a live fabric.
package smconf

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Config is a subnet manager's settings. The zero value is OpenSM's defaults.
type Config struct {
	// LMC gives each adapter port 2^LMC LIDs.
	LMC uint8
	// MaxOpVLs limits the data VLs of every link. Zero sets no limit.
	MaxOpVLs mad.VLs
	// SubnetPrefix is the first half of every GID. Zero means fe80::.
	SubnetPrefix uint64
	// Routing says how the switches' forwarding tables are computed.
	Routing Routing
	// Partitions fill the P_Key tables, in this order. Without any, there is
	// only [DefaultPartition].
	Partitions []Partition
	// QoS has the options below programmed. Without it, ports keep their tables.
	QoS bool

	// All holds the plain qos_ options, on which each of the others falls back.
	All Options
	// CA, SwitchExternal, SwitchPort0 and Router hold the qos_ca_, qos_swe_,
	// qos_sw0_ and qos_rtr_ options.
	CA, SwitchExternal, SwitchPort0, Router Options
}

// Options are the QoS options of one type of port. A nil field is not set.
type Options struct {
	// HighLimit is how many times 4096 bytes the high table may send before the
	// low one gets a packet in. 0 allows one packet, and 255 any number.
	HighLimit *uint8
	// High and Low are the arbitration tables.
	High, Low []mad.VLArbEntry
	// SLToVL is indexed by SL. SLs past its end map to VL 0.
	SLToVL []ib.VL
}

// Tables is the QoS state of one port.
type Tables struct {
	HighLimit uint8
	High, Low []mad.VLArbEntry // as long as the port's tables
	SLToVL    mad.SLtoVLMappingTable
}

var defaults = func() Options {
	o := Options{HighLimit: new(uint8)}
	for vl := range ib.ManagementVL {
		o.High = append(o.High, mad.VLArbEntry{VL: vl})
		o.Low = append(o.Low, mad.VLArbEntry{VL: vl, Weight: 4})
		o.SLToVL = append(o.SLToVL, vl)
	}
	o.High[0].Weight, o.Low[0].Weight = 4, 0
	o.SLToVL = append(o.SLToVL, 7)
	return o
}()

// HasQoSOptions reports whether any qos_ option is set.
func (c *Config) HasQoSOptions() bool {
	return slices.ContainsFunc(c.options(), func(o Options) bool {
		return o.HighLimit != nil || o.High != nil || o.Low != nil || o.SLToVL != nil
	})
}

func (c *Config) options() []Options {
	return []Options{c.All, c.CA, c.SwitchExternal, c.SwitchPort0, c.Router}
}

// Tables returns what a port is given if QoS is on. Of info it reads
// OperationalVLs and the two arbitration caps.
func (c *Config) Tables(node ib.NodeType, port ib.Port, info *mad.PortInfo) Tables {
	typed := &c.CA
	switch {
	case node == ib.Router:
		typed = &c.Router
	case node == ib.Switch && port == 0:
		typed = &c.SwitchPort0
	case node == ib.Switch:
		typed = &c.SwitchExternal
	}
	mask := vlMask(info.OperationalVLs)
	t := Tables{
		HighLimit: *cmp.Or(typed.HighLimit, c.All.HighLimit, defaults.HighLimit),
		High:      fit(firstSet(typed.High, c.All.High, defaults.High), info.VLArbHighCap, mask),
		Low:       fit(firstSet(typed.Low, c.All.Low, defaults.Low), info.VLArbLowCap, mask),
	}
	copy(t.SLToVL.VLs[:], firstSet(typed.SLToVL, c.All.SLToVL, defaults.SLToVL))
	for sl, vl := range t.SLToVL.VLs {
		if vl != ib.ManagementVL {
			t.SLToVL.VLs[sl] &= mask
		}
	}
	return t
}

// Block returns one of arbitration blocks 1 to 4. It is empty if the port has
// no such block.
func (t Tables) Block(number uint8) (block mad.VLArbitrationTable) {
	entries, first := t.Low, int(number)-mad.VLArbLowBlock
	if number >= mad.VLArbHighBlock {
		entries, first = t.High, int(number)-mad.VLArbHighBlock
	}
	first *= len(block.Entries)
	if first >= 0 && first < len(entries) {
		copy(block.Entries[:], entries[first:])
	}
	return block
}

func vlMask(operational mad.VLs) ib.VL { return 1<<(min(max(operational, 1), 5)-1) - 1 }

func firstSet[T any](lists ...[]T) []T {
	for _, list := range lists {
		if list != nil {
			return list
		}
	}
	return nil
}

func fit(entries []mad.VLArbEntry, capacity uint8, mask ib.VL) []mad.VLArbEntry {
	table := make([]mad.VLArbEntry, min(capacity, maxEntries))
	copy(table, entries)
	for i := range table {
		table[i].VL = table[i].VL % ib.ManagementVL & mask
	}
	return table
}

// Check reports a setting that is out of range. What [Read] returns has none.
func (c *Config) Check() error {
	switch {
	case c.LMC > maxLMC:
		return fmt.Errorf("LMC %d is not from 0 to %d", c.LMC, maxLMC)
	case c.MaxOpVLs != 0 && c.MaxOpVLs.Count() == 0:
		return fmt.Errorf("MaxOpVLs %d is not a code from 1 to 5, for 1, 2, 4, 8 or 15 VLs", uint8(c.MaxOpVLs))
	}
	if err := cmp.Or(c.Routing.check(), checkPartitions(c.Partitions)); err != nil {
		return err
	}
	for _, o := range c.options() {
		if len(o.High) > maxEntries || len(o.Low) > maxEntries || len(o.SLToVL) > int(ib.MaxSL)+1 {
			return fmt.Errorf("an arbitration table has at most %d entries, and an SL-to-VL table %d", maxEntries, ib.MaxSL+1)
		}
		for _, e := range slices.Concat(o.High, o.Low) {
			if e.VL >= ib.ManagementVL {
				return fmt.Errorf("arbitration entry %v is for no data VL", e)
			}
		}
		if i := slices.IndexFunc(o.SLToVL, func(vl ib.VL) bool { return vl > ib.ManagementVL }); i >= 0 {
			return fmt.Errorf("SL %d maps to VL %d, and the highest is %d", i, o.SLToVL[i], ib.ManagementVL)
		}
	}
	return nil
}
