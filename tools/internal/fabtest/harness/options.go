// Package harness is what every fabtest is written on: fabtests' shared.h, over verbs.
//
// A test is one function that runs on both ends. Its [T] stops it at the first
// failure, as testing.T does, so that it reads as the protocol that it checks.
package harness

import (
	"net/netip"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// EndpointType is fabtests' name for a transport.
type EndpointType string

// The endpoint types.
const (
	Msg   EndpointType = "msg"   // RC
	Dgram EndpointType = "dgram" // UD
	RDM   EndpointType = "rdm"   // reliable, with no connection: see package rdm
)

// Method is how completions are waited for.
type Method string

// The methods.
const (
	Spin    Method = "spin"    // poll
	Yield   Method = "yield"   // poll, and let other goroutines run
	Sread   Method = "sread"   // block in the CQ
	FD      Method = "fd"      // block on each CQ's own channel
	Waitset Method = "waitset" // block on one channel for all CQs
)

// Operation is what an RMA or atomic test posts.
type Operation string

// The operations.
const (
	Read      Operation = "read"
	Write     Operation = "write"
	WriteData Operation = "writedata"
	Base      Operation = "base" // add, and ignore the old value
	Fetch     Operation = "fetch"
	Compare   Operation = "compare"
)

// Setup is how the ends find each other.
type Setup string

// The kinds of set-up.
const (
	CM          Setup = "the connection manager"
	OutOfBand   Setup = "-b" // addresses and synchronisation go over TCP
	AddressOnly Setup = "-E" // addresses go over TCP
)

// Terms are the options that both ends must share. Zero values leave the choice to the test.
type Terms struct {
	Tests      []string     `json:"tests"`
	Sizes      []int        `json:"sizes (-S)"`
	Iterations int          `json:"iterations (-I)"`
	Warmup     int          `json:"warm-up (-w)"`
	Window     int          `json:"window (-W)"`
	Type       EndpointType `json:"endpoint type (-e)"`
	Operation  Operation    `json:"operation (-o)"`
	Verify     bool         `json:"verification (-v)"`
	Setup      Setup        `json:"set-up"`
	Partition  ib.PKey      `json:"partition (--pkey),omitzero"`
	Class      *uint8       `json:"traffic class (--tclass),omitempty"`
}

func (t *Terms) traffic() cli.Traffic { return cli.Traffic{PKey: t.Partition, Class: t.Class} }

// CMConfig returns what the options ask of the connection manager.
func (o *Options) CMConfig() cm.Config { return cm.Config{SL: o.SL, TOS: o.traffic().ClassByte()} }

// Options are all of one end's.
type Options struct {
	Terms

	Server                 string // empty on the server
	Source                 netip.Addr
	SourcePort, ServerPort uint16 // of the connection manager
	TCPPort                uint16

	Provider Provider
	Fabric   string
	Device   string
	Port     ib.Port
	GIDIndex *int
	SL       *ib.SL

	Method       Method
	Counters     bool // count completions, and signal no more sends than that takes
	SharedCQ     bool
	MRPerBuffer  bool
	Unregistered bool   // the test's local buffers are not registered, so the endpoint copies them
	VectorName   string // rdm endpoints share the address vector of this name
	PageAlign    bool
	Prefix       bool // leave room for a GRH before each buffer, as UD always does
	Inject       int  // sizes below this are sent inline
	Timeout      time.Duration
	Budget       budget.Budget // of each test's buffers
	Brief        bool          // benchmarks run a tenth of their default iterations
}

// Defaults returns fabtests' defaults, but with a timeout.
func Defaults() Options {
	return Options{
		Terms:      Terms{Warmup: 10, Window: 64, Setup: CM},
		SourcePort: 9228, ServerPort: 9228, TCPPort: 3000, Method: Spin, Inject: 256, Timeout: 10 * time.Second,
	}
}

// AllSizes returns fabtests' 46 sizes: 1, each power of two and one and a half times it, and 8 MiB.
func AllSizes() []int {
	sizes := []int{1}
	for size := 2; size < 8<<20; size *= 2 {
		sizes = append(sizes, size, size+size/2)
	}
	return append(sizes, 8<<20)
}

// defaultSizes are what a benchmark runs without -S.
func defaultSizes() []int { return []int{64, 256, 1 << 10, 4 << 10, 64 << 10, 1 << 20} }
