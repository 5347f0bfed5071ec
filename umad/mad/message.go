package mad

import (
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Sizes and offsets, in bytes.
const (
	Size       = 256 // of one MAD on the wire
	HeaderSize = 24

	RMPPOffset        = HeaderSize
	ClassHeaderOffset = RMPPOffset + 12 // of an SAHeader or a VendorHeader

	smpDataSize = 64
)

// Where the fields of a [Header], an [SMP] and an [RMPPHeader] are, for the methods
// that use them in place.
const (
	classOffset       = 1
	versionOffset     = 2
	methodOffset      = 3
	statusOffset      = 4
	hopPointerOffset  = 6
	hopCountOffset    = 7
	tidOffset         = 8
	attributeOffset   = 16
	modifierOffset    = 20
	mKeyOffset        = 24
	rmppFlagsOffset   = RMPPOffset + 2
	drSLIDOffset      = 32
	drDLIDOffset      = 34
	initialPathOffset = 128
	returnPathOffset  = 192

	returning Status = 0x8000 // the direction bit of a directed route (IBA vol. 1, 14.2.1.2)
)

// Message views a MAD in place. It is [Size] bytes long, except that RMPP makes
// it as long as its headers and data. Its methods panic on one that
// [Message.Check] refuses.
type Message []byte

// New returns a request that carries a, which also gives the attribute ID.
func New(class Class, method Method, a Attribute, modifier uint32) Message {
	m := make(Message, Size)
	m.Init(class, method, a.Layout().ID, modifier)
	a.Encode(m.Data())
	return m
}

// Init clears m and makes it a request. A directed route starts with no hops.
func (m Message) Init(class Class, method Method, id AttributeID, modifier uint32) {
	clear(m)
	h := Header{BaseVersion: 1, Class: class, ClassVersion: class.Version(), Method: method, AttributeID: id, Modifier: modifier}
	h.Encode(m)
	if class == ClassDirected {
		wire.PutUint16(m[drSLIDOffset:], uint16(ib.PermissiveLID))
		wire.PutUint16(m[drDLIDOffset:], uint16(ib.PermissiveLID))
	}
}

// Check reports whether m holds all the headers of its class.
func (m Message) Check() error {
	if len(m) < HeaderSize {
		return layoutHeader.short(len(m))
	}
	need := m.Class().DataOffset()
	if m.Class().IsSubnet() {
		need = Size
	}
	if len(m) < need {
		return fmt.Errorf("%w: class %v needs %d bytes, and there are %d", ErrShort, m.Class(), need, len(m))
	}
	return nil
}

// Class returns the management class.
func (m Message) Class() Class { return Class(m[classOffset]) }

// ClassVersion returns the version of the class.
func (m Message) ClassVersion() uint8 { return m[versionOffset] }

// Method returns the method.
func (m Message) Method() Method { return Method(m[methodOffset]) }

// Status returns the status, without a directed route's direction bit.
func (m Message) Status() Status {
	status := Status(wire.Uint16(m[statusOffset:]))
	if m.Class() == ClassDirected {
		return status &^ returning
	}
	return status
}

// TID returns the transaction ID.
func (m Message) TID() uint64 { return wire.Uint64(m[tidOffset:]) }

// SetTID sets the transaction ID.
func (m Message) SetTID(tid uint64) { wire.PutUint64(m[tidOffset:], tid) }

// AttributeID returns the attribute's ID.
func (m Message) AttributeID() AttributeID { return AttributeID(wire.Uint16(m[attributeOffset:])) }

// Modifier returns the attribute modifier.
func (m Message) Modifier() uint32 { return wire.Uint32(m[modifierOffset:]) }

// Data returns the part of m that holds the attribute, or the records.
func (m Message) Data() []byte {
	data := m[m.Class().DataOffset():]
	if m.Class().IsSubnet() {
		return data[:smpDataSize]
	}
	return data
}

// Answer turns a request into its response, in place.
func (m Message) Answer(status Status) {
	m[methodOffset] = byte(m.Method().Response())
	if m.Class() == ClassDirected {
		status |= returning
	}
	wire.PutUint16(m[statusOffset:], uint16(status))
}

// IsRMPP reports whether m is sent with RMPP, or is a packet of that protocol.
func (m Message) IsRMPP() bool {
	return m.Class().HasRMPP() && RMPPFlags(m[rmppFlagsOffset])&RMPPActive != 0
}

// SetRMPP asks the kernel to send m with RMPP, as it must if m is longer than [Size].
func (m Message) SetRMPP() {
	h := RMPPHeader{Version: 1, Type: RMPPData, Flags: RMPPActive}
	h.Encode(m[RMPPOffset:])
}

// SAHeader returns the header of a message of [ClassSA].
func (m Message) SAHeader() (h SAHeader) {
	_ = h.Decode(m[ClassHeaderOffset : layoutSAHeader.Size+ClassHeaderOffset]) // cannot be short
	return h
}

// Records yields each whole record of a message of [ClassSA]. Only the answer
// to GetTable can have none, or more than one.
func (m Message) Records() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		data := m.Data()
		if m.Method() != GetTableResponse {
			yield(data)
			return
		}
		stride := 8 * int(m.SAHeader().AttributeOffset)
		for stride > 0 && len(data) >= stride && yield(data[:stride]) {
			data = data[stride:]
		}
	}
}

// MaxHops is the longest directed route.
const MaxHops = 63

// Route is a directed route: the port by which to leave each node, starting
// with the sender's own. An empty one leads to the local port. As text it
// starts with a 0, as in 0,1,7.
type Route []ib.Port

// ParseRoute reads a route such as 0,1,7.
func ParseRoute(s string) (Route, error) {
	hops := strings.Split(s, ",")
	if strings.TrimSpace(hops[0]) != "0" {
		return nil, fmt.Errorf("directed route %q must start with 0, the local port, as in 0,1,7", s)
	}
	if len(hops) > MaxHops+1 {
		return nil, fmt.Errorf("directed route has %d hops; the most is %d", len(hops)-1, MaxHops)
	}
	route := Route{}
	for _, hop := range hops[1:] {
		port, err := strconv.ParseUint(strings.TrimSpace(hop), 10, 8)
		if err != nil {
			return nil, fmt.Errorf("directed route %q: %q is not a port number", s, hop)
		}
		route = append(route, ib.Port(port))
	}
	return route, nil
}

// Via returns a new route that goes one hop further than r.
func (r Route) Via(port ib.Port) Route { return append(r[:len(r):len(r)], port) }

func (r Route) String() string {
	text := []byte{'0'}
	for _, port := range r {
		text = strconv.AppendUint(append(text, ','), uint64(port), 10)
	}
	return string(text)
}

// MarshalText implements [encoding.TextMarshaler].
func (r Route) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Route) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRoute(string(text))
	return err
}

// SetRoute sets the path of a message of [ClassDirected]. It panics on more
// than [MaxHops].
func (m Message) SetRoute(route Route) {
	m[hopPointerOffset], m[hopCountOffset] = 0, byte(len(route))
	path := m[initialPathOffset+1 : returnPathOffset]
	for i, port := range route {
		path[i] = byte(port)
	}
}

// Route returns the outward path of a message of [ClassDirected].
func (m Message) Route() Route { return m.path(initialPathOffset) }

func (m Message) path(offset int) Route {
	route := make(Route, min(m[hopCountOffset], MaxHops))
	for i := range route {
		route[i] = ib.Port(m[offset+1+i])
	}
	return route
}

// SetMKey sets the M_Key of a subnet management packet.
func (m Message) SetMKey(key uint64) { wire.PutUint64(m[mKeyOffset:], key) }

// String sums m up in one line, such as "SubnGet(PortInfo) modifier 0x3 route 0,1".
// It takes any bytes.
func (m Message) String() string {
	if len(m) < HeaderSize {
		return fmt.Sprintf("MAD cut short at %d bytes", len(m))
	}
	class := m.Class()
	text := fmt.Sprintf("%s%v(%s)", class.prefix(), m.Method(), m.AttributeID().Name(class))
	if m.Modifier() != 0 {
		text += fmt.Sprintf(" modifier %#x", m.Modifier())
	}
	if m.Check() == nil {
		var rmpp RMPPHeader
		if class == ClassDirected {
			text += fmt.Sprint(" route ", m.Route())
		} else if m.IsRMPP() && rmpp.Decode(m[RMPPOffset:]) == nil && rmpp.Segment != 0 {
			text += fmt.Sprintf(" RMPP %v %d", rmpp.Type, rmpp.Segment)
		}
	}
	if status := m.Status(); status != StatusOK {
		text += " status " + status.Explain(class)
	}
	return text
}
