// Package record holds what "doorbell decode" finds, and prints it.
package record

import (
	"encoding/hex"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Kind is the type of thing that a record explains.
type Kind string

// The kinds of record.
const (
	WQE     Kind = "wqe"
	CQE     Kind = "cqe"
	MAD     Kind = "mad"
	Packet  Kind = "packet"
	Command Kind = "command" // a command to an adapter's firmware, or its answer
	Status  Kind = "status"  // a log line that reports a failed completion
	Event   Kind = "event"   // a log line that reports another failure
)

// Record is one thing that was decoded.
type Record struct {
	Kind  Kind      `json:"kind"`
	Line  int       `json:"line,omitempty"`  // where its dump begins
	Frame int       `json:"frame,omitempty"` // its number in a capture
	Time  time.Time `json:"time,omitzero"`
	// Host is who printed a line of a log, Device its adapter, and Peer whom it tried to reach.
	Host   string `json:"host,omitempty"`
	Device string `json:"device,omitempty"`
	Peer   string `json:"peer,omitempty"`
	// Address and PeerAddress are the two ports: "LID 7", a GID, an IP address or a GUID.
	Address     string `json:"address,omitempty"`
	PeerAddress string `json:"peer_address,omitempty"`
	QPN         uint32 `json:"qpn,omitempty"`

	Summary string   `json:"summary"`
	Assumed []string `json:"assumed,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	// CQELine is where the CQE of this WQE was dumped, or WQELine the reverse.
	CQELine  int       `json:"cqe_line,omitempty"`
	WQELine  int       `json:"wqe_line,omitempty"`
	Sections []Section `json:"sections,omitempty"`
	Failure  *Failure  `json:"failure,omitempty"`

	Raw      []byte `json:"-"` // the bytes of a WQE, a CQE or a MAD
	Failed   bool   `json:"-"` // it is a WQE whose CQE reports a fault of its own
	PortDown bool   `json:"-"` // it is an event that says that the host lost its own link
	Silence  bool   `json:"-"` // it is an event that says that the peer did not answer
}

// Section is a header, a segment or an attribute.
type Section struct {
	Name   string  `json:"name"`
	Fields []Field `json:"fields"`
}

// Field is one value of a section.
type Field struct {
	Name   string  `json:"name"`
	Offset int     `json:"offset"`          // of the first of its bytes
	Bytes  string  `json:"bytes"`           // all that it has a bit in, as hex
	Value  *uint64 `json:"value,omitempty"` // absent if it is wider than 64 bits
	Text   string  `json:"text"`
}

// NewField takes the field at this offset in bits out of data.
func NewField(data []byte, name string, offset, bits int, text string) Field {
	f := Field{Name: name, Offset: offset / 8, Bytes: hex.EncodeToString(data[offset/8 : (offset+bits+7)/8]), Text: text}
	if bits <= 64 {
		var value uint64
		for i := offset; i < offset+bits; i++ {
			value = value<<1 | uint64(data[i/8]>>(7-i%8)&1)
		}
		f.Value = &value
	}
	return f
}

// MADSections lays out the MAD at data[start:end].
func MADSections(data []byte, start, end int) ([]Section, error) {
	parts, err := mad.Dissect(data[start:end])
	var all []Section
	for _, part := range parts {
		s := Section{Name: part.Name}
		for _, v := range part.Values {
			s.Fields = append(s.Fields, NewField(data, v.Name, 8*start+v.Offset, v.Bits, v.Text))
		}
		all = append(all, s)
	}
	return all, err
}
