package decode

import (
	"encoding/hex"
	"time"
)

type kind string

const (
	kindWQE    kind = "wqe"
	kindCQE    kind = "cqe"
	kindMAD    kind = "mad"
	kindPacket kind = "packet"
	kindStatus kind = "status" // a log line that reports a failed completion
)

// record is one thing that was decoded.
type record struct {
	Kind    kind      `json:"kind"`
	Line    int       `json:"line,omitempty"`  // where its dump begins
	Frame   int       `json:"frame,omitempty"` // its number in a capture
	Time    time.Time `json:"time,omitzero"`
	Summary string    `json:"summary"`
	Assumed []string  `json:"assumed,omitempty"`
	Notes   []string  `json:"notes,omitempty"`
	// CQELine is where the CQE of this WQE was dumped, or WQELine the reverse.
	CQELine  int       `json:"cqe_line,omitempty"`
	WQELine  int       `json:"wqe_line,omitempty"`
	Sections []section `json:"sections,omitempty"`
	Failure  *failure  `json:"failure,omitempty"`

	failed bool // it is a WQE whose CQE reports a fault of its own
}

// section is a header, a segment or an attribute.
type section struct {
	Name   string  `json:"name"`
	Fields []field `json:"fields"`
}

type field struct {
	Name   string  `json:"name"`
	Offset int     `json:"offset"`          // of the first of its bytes
	Bytes  string  `json:"bytes"`           // all that it has a bit in, as hex
	Value  *uint64 `json:"value,omitempty"` // absent if it is wider than 64 bits
	Text   string  `json:"text"`
}

// newField takes the field at this offset in bits out of data.
func newField(data []byte, name string, offset, bits int, text string) field {
	f := field{Name: name, Offset: offset / 8, Bytes: hex.EncodeToString(data[offset/8 : (offset+bits+7)/8]), Text: text}
	if bits <= 64 {
		var value uint64
		for i := offset; i < offset+bits; i++ {
			value = value<<1 | uint64(data[i/8]>>(7-i%8)&1)
		}
		f.Value = &value
	}
	return f
}
