package watch

import (
	"encoding/hex"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/trace"
)

// event is one system call on an RDMA device.
type event struct {
	Time     time.Time     `json:"time"` // when it returned
	PID      uint32        `json:"pid"`
	Process  string        `json:"process"`
	Node     string        `json:"node"`
	Call     string        `json:"call"` // a command's name, or send or receive for a MAD
	Errno    string        `json:"errno,omitempty"`
	Duration time.Duration `json:"duration_ns"`
	MAD      *madReport    `json:"mad,omitempty"`

	datagram *trace.Datagram
}

type madReport struct {
	Summary string     `json:"summary"`
	Length  int        `json:"length"` // more than Bytes has, if it was too long to copy
	Bytes   string     `json:"bytes"`
	Parts   []mad.Part `json:"parts"`
}

// carry makes e the sending or receiving of a MAD of this length.
func (e *event) carry(d trace.Datagram, length int) {
	e.datagram, e.Call = &d, "receive"
	if d.Sent {
		e.Call = "send"
	}
	parts, _ := mad.Dissect(d.Message) // one that timed out comes back as its header alone
	e.MAD = &madReport{Summary: d.String(), Length: length, Bytes: hex.EncodeToString(d.Message), Parts: parts}
	if length > len(d.Message) {
		e.MAD.Summary += fmt.Sprintf(" (the first part of %d)", length)
	}
}

func (e event) String() string {
	head := fmt.Sprintf("%s %s[%d] %s", e.Time.Format("15:04:05.000000"), e.Process, e.PID, e.Node)
	switch {
	case e.MAD != nil:
		return head + " " + e.MAD.Summary
	case e.Errno != "":
		return fmt.Sprintf("%s %s -> %s in %v", head, e.Call, e.Errno, e.Duration)
	}
	return fmt.Sprintf("%s %s in %v", head, e.Call, e.Duration)
}
