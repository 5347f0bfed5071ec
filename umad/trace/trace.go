// Package trace shows what the driver does: each command to the kernel, each
// WQE, doorbell and CQE, and each MAD.
//
// [Wrap] puts a watcher on a host, real or simulated; whatever is opened on the
// result is traced. WQEs and CQEs are those of ConnectX and EFA adapters. The package
// lies under umad because it decodes MADs as well as verbs.
package trace

import (
	"fmt"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Kinds is a set of kinds of event.
type Kinds uint8

// The kinds of event.
const (
	Ioctl Kinds = 1 << iota // commands to the kernel, by ioctl or write
	WQE                     // WQEs and their doorbells
	CQE                     // CQEs, and the doorbell that arms a CQ
	MAD
	Command // commands to the firmware, which only a simulated adapter on a PCI bus shows

	All = Ioctl | WQE | CQE | MAD | Command
)

var kindNames = map[string]Kinds{"ioctl": Ioctl, "wqe": WQE, "cqe": CQE, "mad": MAD, "cmd": Command, "all": All}

// name returns that of a single kind.
func (k Kinds) name() string {
	for name, kind := range kindNames {
		if kind == k {
			return name
		}
	}
	return ""
}

// ParseKinds reads a list such as "wqe,cqe", or "all".
func ParseKinds(list string) (Kinds, error) {
	var kinds Kinds
	for name := range strings.SplitSeq(list, ",") {
		kind, ok := kindNames[strings.ToLower(strings.TrimSpace(name))]
		if !ok {
			return 0, fmt.Errorf("%q is none of ioctl, wqe, cqe, mad, cmd and all", name)
		}
		kinds |= kind
	}
	return kinds, nil
}

// Event is one thing that the driver did. Its bytes are valid only during the
// call that passes it.
type Event struct {
	Kind Kinds
	Time time.Time
	Host string
	Node string // such as uverbs0, umad1 or rdma_cm

	Call     Call      // for Ioctl and Command
	Queue    mlx.Event // for WQE and CQE, on a ConnectX
	Datagram Datagram  // for MAD

	described fmt.Stringer // a WQE or CQE of any adapter
}

// String describes the event in one line, without its time.
func (e Event) String() string { return fmt.Sprintf("%s %s %v", e.Host, e.Node, e.what()) }

func (e Event) what() fmt.Stringer {
	switch {
	case e.described != nil:
		return e.described
	case e.Kind == Ioctl, e.Kind == Command:
		return e.Call
	case e.Kind == MAD:
		return e.Datagram
	}
	return e.Queue
}

// Call is a command to the kernel, and its outcome.
type Call struct {
	Name    string // the kernel's name for it, such as REG_MR
	In, Out string // the fields that are not zero
	Err     error
}

func (c Call) String() string {
	text := strings.TrimSpace(c.Name + " " + c.In)
	switch {
	case c.Err != nil:
		return text + " -> error: " + c.Err.Error()
	case c.Out != "":
		return text + " -> " + c.Out
	}
	return text
}

// Datagram is a MAD that was handed to the kernel, or read from it.
type Datagram struct {
	Sent    bool
	LID     ib.LID // this and the next two are the other end's
	GID     ib.GID // zero without a GRH
	QPN     ib.QPN
	SL      ib.SL
	Message mad.Message
	Err     error // why it was refused, or came back unanswered
}

func (d Datagram) String() string {
	peer := fmt.Sprintf("LID %d", d.LID)
	if !d.GID.IsZero() {
		peer = d.GID.Addr().String()
	}
	text := "MAD from "
	if d.Sent || d.Err != nil {
		text = "MAD to "
	}
	text += fmt.Sprintf("%s: %v", peer, d.Message)
	if len(d.Message) >= mad.HeaderSize {
		text += fmt.Sprintf(", TID %#x", d.Message.TID())
	}
	if len(d.Message) > mad.Size {
		text += fmt.Sprintf(", %d bytes", len(d.Message))
	}
	if d.Err != nil {
		text += " -> error: " + d.Err.Error()
	}
	return text
}
