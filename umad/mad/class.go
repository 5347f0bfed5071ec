package mad

import (
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Class is a management class. The codes of classes, methods and statuses are
// those of rdma-core's umad_types.h and umad_sa.h.
type Class uint8

// The classes. The vendor classes from FirstVendorClass to LastVendorClass
// carry an OUI and can use RMPP.
const (
	ClassSubnet      Class = 0x01 // subnet management, routed by LID
	ClassSA          Class = 0x03
	ClassPerformance Class = 0x04
	ClassCM          Class = 0x07
	ClassMellanox    Class = 0x0a // that vendor's own, with no OUI
	FirstVendorClass Class = 0x30
	LastVendorClass  Class = 0x4f
	ClassDirected    Class = 0x81 // subnet management, by directed route

	classDevice      Class = 0x06
	classDeviceAdmin Class = 0x10
	classBoot        Class = 0x12
)

// IsSubnet reports whether c is subnet management, however it is routed.
func (c Class) IsSubnet() bool { return c == ClassSubnet || c == ClassDirected }

// HasOUI reports whether c has a [VendorHeader].
func (c Class) HasOUI() bool { return FirstVendorClass <= c && c <= LastVendorClass }

// HasRMPP reports whether c has an [RMPPHeader], as Linux's ib_is_mad_class_rmpp does.
func (c Class) HasRMPP() bool {
	return c == ClassSA || c == classDevice || c == classDeviceAdmin || c == classBoot || c.HasOUI()
}

// QPN returns the queue pair that serves c.
func (c Class) QPN() ib.QPN {
	if c.IsSubnet() {
		return 0
	}
	return 1
}

// Version returns the class version in common use.
func (c Class) Version() uint8 {
	if c == ClassSA || c == ClassCM {
		return 2
	}
	return 1
}

// DataOffset returns the size of the headers that come before the attribute
// (Linux's ib_get_mad_data_offset).
func (c Class) DataOffset() int {
	switch {
	case c == ClassSA:
		return 56
	case c.HasOUI():
		return 40
	case c.IsSubnet(), c == ClassPerformance, c.HasRMPP():
		return 64
	}
	return HeaderSize
}

var classes = map[Class]struct{ name, prefix string }{
	ClassSubnet:      {"subnet management", "Subn"},
	ClassDirected:    {"directed-route subnet management", "Subn"},
	ClassSA:          {"subnet administration", "SubnAdm"},
	ClassPerformance: {"performance management", "Perf"},
	ClassCM:          {"communication management", "CM"},
	classDevice:      {"device management", "DevMgt"},
}

func (c Class) String() string {
	name := classes[c].name
	if c.HasOUI() || 0x09 <= c && c <= 0x0f {
		name = "vendor"
	}
	return strings.TrimSpace(fmt.Sprintf("0x%02x %s", uint8(c), name))
}

func (c Class) prefix() string {
	if known, ok := classes[c]; ok {
		return known.prefix
	}
	return fmt.Sprintf("class 0x%02x ", uint8(c))
}

// Method is what a MAD asks for, or answers.
type Method uint8

// The methods. Those from GetTable to Delete are the SA's.
const (
	Get              Method = 0x01
	Set              Method = 0x02
	Send             Method = 0x03
	Trap             Method = 0x05
	reportMethod     Method = 0x06
	TrapRepress      Method = 0x07
	GetTable         Method = 0x12
	GetTraceTable    Method = 0x13
	GetMulti         Method = 0x14
	Delete           Method = 0x15
	GetResponse      Method = 0x81
	GetTableResponse Method = 0x92

	responseBit Method = 0x80
)

var methods = map[Method]string{
	Get: "Get", Set: "Set", Send: "Send", Trap: "Trap", reportMethod: "Report", TrapRepress: "TrapRepress",
	GetTable: "GetTable", GetTraceTable: "GetTraceTable", GetMulti: "GetMulti", Delete: "Delete",
}

// IsResponse reports whether m answers a request.
func (m Method) IsResponse() bool { return m&responseBit != 0 || m == TrapRepress }

// Response returns the method that answers m.
func (m Method) Response() Method {
	switch m {
	case Set:
		return GetResponse
	case Trap:
		return TrapRepress
	case GetTraceTable:
		return GetTableResponse
	}
	return m | responseBit
}

func (m Method) String() string {
	name, ok := methods[m&^responseBit]
	switch {
	case !ok:
		return fmt.Sprintf("Method0x%02x", uint8(m))
	case m&responseBit != 0:
		return name + "Resp"
	}
	return name
}

// AttributeID names an attribute within a class.
type AttributeID uint16

// Name returns the attribute's name in a class, or else its number.
func (id AttributeID) Name(class Class) string {
	if l := LayoutOf(class, id); l != nil {
		return l.Name
	}
	return fmt.Sprintf("0x%04x", uint16(id))
}

// Status is the outcome of a request. Any but [StatusOK] is an error.
type Status uint16

// The statuses of every class, then those of the SA.
const (
	StatusOK                   Status = 0x0000
	StatusBusy                 Status = 0x0001
	StatusRedirect             Status = 0x0002
	StatusBadVersion           Status = 0x0004
	StatusUnsupportedMethod    Status = 0x0008
	StatusUnsupportedAttribute Status = 0x000c
	StatusInvalidValue         Status = 0x001c

	StatusNoResources            Status = 0x0100
	StatusInvalidRequest         Status = 0x0200
	StatusNoRecords              Status = 0x0300
	StatusTooManyRecords         Status = 0x0400
	StatusInvalidGID             Status = 0x0500
	StatusInsufficientComponents Status = 0x0600
	StatusDenied                 Status = 0x0700

	statusCode          Status = 0x001c
	statusReserved      Status = 0x00e0
	statusClassSpecific Status = 0xff00
)

var statuses = map[Status]string{
	StatusBusy:                   "busy",
	StatusRedirect:               "redirect required",
	StatusBadVersion:             "unsupported class or version",
	StatusUnsupportedMethod:      "unsupported method",
	StatusUnsupportedAttribute:   "unsupported method and attribute",
	StatusInvalidValue:           "invalid attribute or modifier value",
	StatusNoResources:            "the SA is out of resources",
	StatusInvalidRequest:         "the SA finds the request invalid",
	StatusNoRecords:              "no record matches",
	StatusTooManyRecords:         "more than one record matches",
	StatusInvalidGID:             "invalid GID",
	StatusInsufficientComponents: "the request lacks needed components",
	StatusDenied:                 "request denied",
}

// Explain returns the number and its meaning in a class.
func (s Status) Explain(class Class) string {
	var words []string
	for _, part := range []Status{StatusBusy, StatusRedirect, statusCode, statusReserved, statusClassSpecific} {
		meaning, known := statuses[s&part]
		switch {
		case s&part == 0:
			continue
		case part == statusClassSpecific && (class != ClassSA || !known):
			meaning = fmt.Sprintf("class-specific code 0x%02x", uint16(s>>8))
		case !known:
			meaning = "reserved code"
		}
		words = append(words, meaning)
	}
	if words == nil {
		words = []string{"success"}
	}
	return fmt.Sprintf("0x%04x %s", uint16(s), strings.Join(words, ", "))
}

// Error explains s as the SA would mean it.
func (s Status) Error() string { return "status " + s.Explain(ClassSA) }
