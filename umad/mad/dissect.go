package mad

import (
	"bytes"
	"fmt"
	"slices"
)

// Part is one header, attribute or record of a dissected MAD.
type Part struct {
	Name   string `json:"name"`
	Offset int    `json:"offset"` // in bytes
	// Decoded is nil for data of an unknown layout.
	Decoded Attribute `json:"fields,omitempty"`
	// Values count their offsets from the start of the MAD, and explain each
	// other: a status is read by its class, and a path ends at the hop count.
	Values []Value `json:"-"`
}

// Dissect splits any bytes into the parts of a MAD. If they end inside a part,
// it returns those before it, and an error that matches [ErrShort].
func Dissect(b []byte) ([]Part, error) {
	d := dissector{m: b}
	if err := d.m.Check(); err != nil {
		d.add(&layoutHeader, 0)
		return d.parts, err
	}
	class := d.m.Class()
	if class.IsSubnet() {
		d.add(&layoutSMP, 0)
	} else {
		d.add(&layoutHeader, 0)
	}
	if class.HasRMPP() {
		d.add(&layoutRMPPHeader, RMPPOffset)
	}
	if class.HasOUI() {
		d.add(&layoutVendorHeader, ClassHeaderOffset)
	} else if class == ClassSA {
		d.add(&layoutSAHeader, ClassHeaderOffset)
	}
	d.addData()
	return d.parts, d.err
}

type dissector struct {
	m     Message
	parts []Part
	err   error
}

func (d *dissector) add(l *Layout, offset int) {
	a := l.New()
	if d.err = a.Decode(d.m[offset:]); d.err != nil {
		return
	}
	values := valuesOf(a)
	for i := range values {
		values[i].Offset += 8 * offset
	}
	if offset == 0 {
		values = d.explainHeader(values)
	}
	d.parts = append(d.parts, Part{l.Name, offset, a, values})

	if report, ok := a.(*Report); ok {
		a = &report.Notice
	}
	if n, ok := a.(*Notice); ok && n.IsGeneric && traps[n.TrapNumber].details != nil {
		details, _ := layoutNotice.Field("Details")
		d.add(traps[n.TrapNumber].details, offset+details.Offset/8)
	}
}

func (d *dissector) explainHeader(values []Value) []Value {
	class := d.m.Class()
	for i := range values {
		switch v := &values[i]; v.Name {
		case "Status":
			v.Text = d.m.Status().Explain(class)
		case "AttributeID":
			v.Text = fmt.Sprintf("0x%04x", uint16(d.m.AttributeID()))
			if l := LayoutOf(class, d.m.AttributeID()); l != nil {
				v.Text += " " + l.Name
			}
		case "DrSLID", "DrDLID":
			if v.Uint(d.m) == 0xffff {
				v.Text = "0xffff permissive"
			}
		case "InitialPath", "ReturnPath":
			route := d.m.path(v.Offset / 8)
			v.Text, v.Bits = route.String(), 8*(1+len(route))
		}
	}
	hidden := []string{"Data"}
	if class != ClassDirected {
		hidden = append(hidden, "Returning", "HopPointer", "HopCount", "DrSLID", "DrDLID", "InitialPath", "ReturnPath")
	}
	return slices.DeleteFunc(values, func(v Value) bool { return slices.Contains(hidden, v.Name) })
}

func (d *dissector) addData() {
	offset, data := d.m.Class().DataOffset(), d.m.Data()
	l := LayoutOf(d.m.Class(), d.m.AttributeID())
	var rmpp RMPPHeader
	if d.m.IsRMPP() {
		_ = rmpp.Decode(d.m[RMPPOffset:]) // Check has seen to its length
	}
	switch {
	case len(data) == 0, rmpp.Type > RMPPData:
	case l == nil, rmpp.Segment > 1: // a later segment may start inside a record
		d.addRaw(offset, data)
	case d.m.Class() == ClassSA && d.m.Method() == GetTableResponse && d.m.Status() == StatusOK: // a refusal echoes the request
		d.addTable(l, &rmpp)
	default:
		d.add(l, offset)
	}
}

func (d *dissector) addTable(l *Layout, rmpp *RMPPHeader) {
	offset, end := ClassSA.DataOffset(), len(d.m)
	stride := 8 * int(d.m.SAHeader().AttributeOffset)
	// One packet from the wire is padded, or ends where the next goes on. The
	// kernel leaves the first packet's RMPP header on a reassembled message.
	packet := end == Size && rmpp.Flags&RMPPFirst != 0
	if packet && rmpp.Flags&RMPPLast != 0 {
		end = ClassHeaderOffset + int(min(rmpp.Length, Size-ClassHeaderOffset))
	}
	if stride < l.Size {
		d.addRaw(offset, d.m[offset:max(offset, end)])
		return
	}
	for ; offset < end && d.err == nil; offset += stride {
		if end == Size && offset+l.Size > end && (packet || isZero(d.m[offset:])) {
			d.addRaw(offset, d.m[offset:])
			return
		}
		d.add(l, offset)
	}
}

func (d *dissector) addRaw(offset int, data []byte) {
	if !isZero(data) {
		value := Value{Field{Name: "Data", Offset: 8 * offset, Bits: 8 * len(data)}, formatBytes(data)}
		d.parts = append(d.parts, Part{Name: "Data", Offset: offset, Values: []Value{value}})
	}
}

func isZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }
