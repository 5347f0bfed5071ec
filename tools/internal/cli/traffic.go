package cli

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Traffic is how packets are marked: what --pkey and --tclass ask for, or what a
// tool then used. A tool embeds the second in its JSON.
type Traffic struct {
	PKey  ib.PKey `json:"pkey,omitzero"`    // zero leaves the choice to the port
	Class *uint8  `json:"tclass,omitempty"` // nil if not given, and on InfiniBand
}

// AddFlags adds --pkey and --tclass. The caller sets Class to nil if the second is not given.
func (t *Traffic) AddFlags(set *pflag.FlagSet) {
	set.Func("pkey", "send in the partition with this `PKEY`, such as 0x8001 (default the first in which the port is a full member)", func(text string) (err error) {
		if t.PKey, err = ib.ParsePKey(text); err == nil && t.PKey.Partition() == 0 {
			err = errors.New("give the key itself, such as 0x8001 or 0xffff, and not its index; zero is no partition")
		}
		return err
	})
	t.Class = set.Uint8("tclass", 0, "on RoCE, send with this traffic `CLASS`, which is the DSCP times 4")
}

// ClassByte returns the traffic class, which is 0 by default.
func (t Traffic) ClassByte() uint8 {
	if t.Class == nil {
		return 0
	}
	return *t.Class
}

// On returns what is used on a port of that kind, for which key was chosen.
func (t Traffic) On(layer ib.LinkLayer, key ib.PKey) (Traffic, error) {
	switch {
	case layer == ib.Ethernet:
		return Traffic{key, new(t.ClassByte())}, nil
	case t.Class != nil && layer == ib.LinkUnspecified:
		return Traffic{}, fmt.Errorf("--tclass is for RoCE, and EFA has no traffic classes: %w", syscall.EINVAL)
	case t.Class != nil:
		return Traffic{}, fmt.Errorf("--tclass is for RoCE, and this port is InfiniBand, where --sl chooses the lane: %w", syscall.EINVAL)
	}
	return Traffic{PKey: key}, nil
}

// KeyOf returns the P_Key of a QP. Connecting may have changed the one that it started with.
func KeyOf(device *uverbs.Device, qp *uverbs.QP) (ib.PKey, error) {
	attrs, err := qp.Query()
	if err != nil {
		return 0, err
	}
	table, err := device.PKeys(attrs.Port)
	if err != nil || attrs.PKeyIndex >= len(table) {
		return 0, err
	}
	return table[attrs.PKeyIndex], nil
}

// NoteTraffic says what a tool used. It goes to Stderr, since programs parse the
// stock tools' output. With --json, the result holds it.
func (e *Env) NoteTraffic(used Traffic) {
	if !e.JSON && used.PKey != 0 {
		e.Notef("using %s", used.Text())
	}
}

// Text describes t. It is not String, which a result that embeds t would inherit.
func (t Traffic) Text() string {
	text := fmt.Sprint("P_Key ", t.PKey)
	if !t.PKey.IsFull() {
		text += " (a limited member)"
	}
	if t.Class != nil {
		text += fmt.Sprintf(", traffic class %d (DSCP %d)", *t.Class, *t.Class>>2)
	}
	return text
}
