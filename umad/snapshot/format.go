package snapshot

import (
	"time"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The file's layout, which docs/snapshot.md describes.

const (
	formatName = "doorbell snapshot"
	// formatVersion rises only if a reader of the old form would misread the new.
	// Fields may be added without it.
	formatVersion = 1
)

type fileNode struct {
	Type          ib.NodeType `json:"type"`
	GUID          ib.GUID     `json:"guid"`
	Description   string      `json:"description"`
	SystemGUID    ib.GUID     `json:"system_guid"`
	VendorID      uint32      `json:"vendor_id"`
	DeviceID      uint16      `json:"device_id"`
	NumPorts      uint8       `json:"num_ports"`
	EnhancedPort0 bool        `json:"enhanced_port0,omitzero"`
	Firmware      string      `json:"firmware,omitzero"`
	Board         string      `json:"board,omitzero"`
	Forwarding    []ib.Port   `json:"forwarding,omitzero"`
	PathSLs       []ib.SL     `json:"path_sls,omitzero"`
}

type filePort struct {
	Port  ib.Port    `json:"port"`
	GUID  ib.GUID    `json:"guid"`
	Local bool       `json:"local,omitzero"`
	Link  *fileLink  `json:"link,omitzero"`
	Flaws []fileFlaw `json:"flaws,omitzero"`

	// The rest is absent if the port did not answer.
	PortInfo  []byte        `json:"port_info,omitzero"`
	Supported inspect.Rates `json:"supported,omitzero"`
	Enabled   inspect.Rates `json:"enabled,omitzero"`
	PKeys     []ib.PKey     `json:"pkeys,omitzero"`
	SLtoVL    []byte        `json:"sl_to_vl,omitzero"` // an in-port and its table, and so on
	SMInfo    []byte        `json:"sm_info,omitzero"`
	SAError   string        `json:"sa_error,omitzero"`
	Counters  *fileReading  `json:"counters,omitzero"`
	Earlier   *fileReading  `json:"earlier,omitzero"`
	Tick      float64       `json:"tick_ns,omitzero"`
	Behind    *FarEnd       `json:"behind,omitzero"`
}

// fileLink is a port's link. Both ends give it.
type fileLink struct {
	Node  ib.GUID  `json:"node"`
	Port  ib.Port  `json:"port"`
	Width ib.Width `json:"width"`
	Speed ib.Speed `json:"speed"`
}

type fileFlaw struct {
	Kind   topo.FlawKind `json:"kind"`
	GUID   ib.GUID       `json:"guid,omitzero"`
	Reason string        `json:"reason"`
}

// fileReading has the counters in the order of [inspect.Counters], and a bit for
// each in the masks.
type fileReading struct {
	At        time.Time `json:"at,omitzero"`
	Values    []uint64  `json:"values,omitzero"`
	Kept      uint32    `json:"kept,omitzero"`
	Saturated uint32    `json:"saturated,omitzero"`
	Error     string    `json:"error,omitzero"`
}
