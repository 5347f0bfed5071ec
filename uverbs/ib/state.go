package ib

// NodeType is what kind of node a port belongs to.
type NodeType uint8

// The node types. RNIC is Linux's name for an iWARP adapter.
const (
	CA     NodeType = 1
	Switch NodeType = 2
	Router NodeType = 3
	RNIC   NodeType = 4
)

var nodeTypes = enum[NodeType]{"node type", map[NodeType]string{
	CA: "CA", Switch: "Switch", Router: "Router", RNIC: "RNIC",
}}

func (n NodeType) String() string { return nodeTypes.format(n) }

// MarshalText implements [encoding.TextMarshaler].
func (n NodeType) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (n *NodeType) UnmarshalText(text []byte) error { return unmarshal(n, text, nodeTypes.parse) }

// PortState is a port's logical state. A subnet manager takes it from
// PortInit to PortActive.
type PortState uint8

// The logical port states.
const (
	PortDown        PortState = 1
	PortInit        PortState = 2
	PortArmed       PortState = 3
	PortActive      PortState = 4
	PortActiveDefer PortState = 5
)

var portStates = enum[PortState]{"port state", map[PortState]string{
	PortDown: "Down", PortInit: "Init", PortArmed: "Armed", PortActive: "Active",
	PortActiveDefer: "ActiveDefer",
}}

func (p PortState) String() string { return portStates.format(p) }

// MarshalText implements [encoding.TextMarshaler].
func (p PortState) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *PortState) UnmarshalText(text []byte) error { return unmarshal(p, text, portStates.parse) }

// PhysState is the state of a port's physical link.
type PhysState uint8

// The physical port states.
const (
	PhysSleep         PhysState = 1
	PhysPolling       PhysState = 2
	PhysDisabled      PhysState = 3
	PhysTraining      PhysState = 4
	PhysLinkUp        PhysState = 5
	PhysErrorRecovery PhysState = 6
	PhysTest          PhysState = 7
)

var physStates = enum[PhysState]{"physical state", map[PhysState]string{
	PhysSleep: "Sleep", PhysPolling: "Polling", PhysDisabled: "Disabled", PhysTraining: "Training",
	PhysLinkUp: "LinkUp", PhysErrorRecovery: "ErrorRecovery", PhysTest: "Test",
}}

func (p PhysState) String() string { return physStates.format(p) }

// MarshalText implements [encoding.TextMarshaler].
func (p PhysState) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (p *PhysState) UnmarshalText(text []byte) error { return unmarshal(p, text, physStates.parse) }

// LinkLayer is what a port is cabled to.
type LinkLayer uint8

// The link layers, numbered as Linux does.
const (
	LinkUnspecified LinkLayer = 0
	InfiniBand      LinkLayer = 1
	Ethernet        LinkLayer = 2
)

var linkLayers = enum[LinkLayer]{"link layer", map[LinkLayer]string{
	LinkUnspecified: "Unspecified", InfiniBand: "InfiniBand", Ethernet: "Ethernet",
}}

func (l LinkLayer) String() string { return linkLayers.format(l) }

// MarshalText implements [encoding.TextMarshaler].
func (l LinkLayer) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *LinkLayer) UnmarshalText(text []byte) error { return unmarshal(l, text, linkLayers.parse) }

// GIDType is the kind of packet that a GID table entry sends.
type GIDType uint8

// The GID types, numbered as Linux does. Only RoCE v2 crosses a router.
const (
	GIDInfiniBand GIDType = 0
	GIDRoCEv1     GIDType = 1
	GIDRoCEv2     GIDType = 2
)

var gidTypes = enum[GIDType]{"GID type", map[GIDType]string{
	GIDInfiniBand: "IB", GIDRoCEv1: "RoCE v1", GIDRoCEv2: "RoCE v2",
}}

func (g GIDType) String() string { return gidTypes.format(g) }

// MarshalText implements [encoding.TextMarshaler].
func (g GIDType) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (g *GIDType) UnmarshalText(text []byte) error { return unmarshal(g, text, gidTypes.parse) }
