package cluster

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// order is what a leader tells a rank. It does one thing. A round is Open, Connect
// and Run, whose lists and answers have an element for each of the rank's flows.
type order struct {
	Survey   bool      `json:"survey,omitempty"`
	Counters []int     `json:"counters,omitempty"` // of these ports
	Open     []opening `json:"open,omitempty"`     // which also closes the last round's flows
	Connect  []joining `json:"connect,omitempty"`
	Run      *load     `json:"run,omitempty"`
	Skip     []int     `json:"skip,omitempty"` // with Run: the flows whose other end has failed
	Done     *farewell `json:"done,omitempty"`
}

type opening struct {
	Port  int  `json:"port"`            // its place in the survey
	Depth int  `json:"depth,omitempty"` // zero at the end that posts nothing
	Plot  bool `json:"plot,omitempty"`
}

type joining struct {
	Peer  *traffic.Offer `json:"peer"` // nil if that end has failed
	Label uint32         `json:"label"`
}

type load struct {
	Size  int   `json:"size"`
	Count int64 `json:"count"`
	// Pull has the receivers read, for adapters that cannot write.
	Pull bool `json:"pull,omitempty"`
}

// depth returns how many messages a flow keeps in flight.
func (l load) depth() int { return int(min(l.Count, 128)) }

type farewell struct {
	OK bool `json:"ok"`
}

// answer is what a rank says to an order.
type answer struct {
	Host     string            `json:"host,omitempty"`
	Ports    []portFacts       `json:"ports,omitempty"`
	Counters map[string]uint64 `json:"counters,omitempty"`
	Ends     []outcome         `json:"ends,omitempty"`
	// Refusal says why the flags cannot work there, which ends the test.
	Refusal string `json:"refusal,omitempty"`
}

// outcome is how one end of a flow has fared.
type outcome struct {
	Error string         `json:"error,omitempty"`
	Offer *traffic.Offer `json:"offer,omitempty"`
	// Marks follow a sender's progress, and end with its last completion.
	Marks []mark `json:"marks,omitempty"`
}

// mark is how many messages had completed some time after the first was posted.
type mark struct {
	After     time.Duration `json:"after"`
	Completed int64         `json:"completed"`
}

// portName is a port of a host, or with the number zero any port of a device.
type portName struct {
	Device string  `json:"device"`
	Number ib.Port `json:"number"`
}

func (p portName) fits(asked portName) bool {
	return p.Device == asked.Device && (asked.Number == 0 || p.Number == asked.Number)
}

func (p portName) String() string { return fmt.Sprintf("%s:%d", p.Device, p.Number) }

// portFacts is what a rank finds out about a port.
type portFacts struct {
	portName
	GUID      ib.GUID      `json:"guid"` // of the device
	Layer     ib.LinkLayer `json:"layer,omitzero"`
	Gbps      float64      `json:"gbps"`
	Emulated  emulation    `json:"emulated,omitempty"`
	Trouble   string       `json:"trouble,omitempty"`
	QPs       int          `json:"qps"`                  // how many the device can have
	ReadsOnly bool         `json:"reads_only,omitempty"` // it cannot write, as the first EFA cannot
	// Several says that the host has other devices, in the test or not.
	Several bool `json:"several,omitempty"`
	// Spare says that the trouble may only mean that the port has no cable.
	Spare bool `json:"spare,omitempty"`
}

// emulation says what plays an adapter that is not hardware.
type emulation string

const (
	bySimulator emulation = "simulator"
	byKernel    emulation = "kernel"
)
