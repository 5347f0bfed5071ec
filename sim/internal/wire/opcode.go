package wire

// Opcode is a BTH opcode: a transport, or-ed with an operation (IBA vol. 1, 9.2.1).
type Opcode uint8

// The transports.
const (
	RC  Opcode = 0x00
	UC  Opcode = 0x20
	UD  Opcode = 0x60
	XRC Opcode = 0xa0
	SRD Opcode = 0xc0 // made up, in the range that is left to manufacturers
)

// CNP is RoCE v2's congestion notification, which is an opcode by itself.
const CNP Opcode = 0x81

// The operations.
const (
	SendFirst Opcode = iota
	SendMiddle
	SendLast
	SendLastImmediate
	SendOnly
	SendOnlyImmediate
	WriteFirst
	WriteMiddle
	WriteLast
	WriteLastImmediate
	WriteOnly
	WriteOnlyImmediate
	ReadRequest
	ReadResponseFirst
	ReadResponseMiddle
	ReadResponseLast
	ReadResponseOnly
	Acknowledge
	AtomicAcknowledge
	CompareSwap
	FetchAdd
	_
	SendLastInvalidate
	SendOnlyInvalidate

	operationMask Opcode = 0x1f
)

// Trait is a set of facts about an opcode: its extension headers, and its place
// in a message.
type Trait uint16

// The extension headers in wire order, and then the other traits.
const (
	DETH Trait = 1 << iota
	XRCETH
	RETH
	AtomicETH
	AETH
	AtomicAckETH
	ImmDt
	IETH

	First    // begins a message
	Last     // ends a message
	Send     // belongs to a SEND
	Write    // belongs to an RDMA WRITE
	Response // goes from responder to requester

	only = First | Last
)

var traits = [operationMask + 1]Trait{
	SendFirst:          Send | First,
	SendMiddle:         Send,
	SendLast:           Send | Last,
	SendLastImmediate:  Send | Last | ImmDt,
	SendOnly:           Send | only,
	SendOnlyImmediate:  Send | only | ImmDt,
	WriteFirst:         Write | First | RETH,
	WriteMiddle:        Write,
	WriteLast:          Write | Last,
	WriteLastImmediate: Write | Last | ImmDt,
	WriteOnly:          Write | only | RETH,
	WriteOnlyImmediate: Write | only | RETH | ImmDt,
	ReadRequest:        only | RETH,
	ReadResponseFirst:  Response | First | AETH,
	ReadResponseMiddle: Response,
	ReadResponseLast:   Response | Last | AETH,
	ReadResponseOnly:   Response | only | AETH,
	Acknowledge:        Response | only | AETH,
	AtomicAcknowledge:  Response | only | AETH | AtomicAckETH,
	CompareSwap:        only | AtomicETH,
	FetchAdd:           only | AtomicETH,
	SendLastInvalidate: Send | Last | IETH,
	SendOnlyInvalidate: Send | only | IETH,
}

var extensionSizes = func() (sizes [256]uint8) {
	for header, size := range map[Trait]uint8{DETH: 8, XRCETH: 4, RETH: 16, AtomicETH: 28, AETH: 4, AtomicAckETH: 8, ImmDt: 4, IETH: 4} {
		for op := range sizes {
			if Opcode(op).Has(header) {
				sizes[op] += size
			}
		}
	}
	return sizes
}()

// Transport returns RC, UC, UD, XRC or SRD.
func (o Opcode) Transport() Opcode { return o &^ operationMask }

// Operation returns o without its transport.
func (o Opcode) Operation() Opcode { return o & operationMask }

// Has reports whether o has any of the traits in t.
func (o Opcode) Has(t Trait) bool {
	own := traits[o.Operation()]
	return own&t != 0 || t&DETH != 0 && (o.Transport() == UD || o.Transport() == SRD) || t&XRCETH != 0 && o.Transport() == XRC && own&Response == 0
}

// Reliable reports whether o's transport acknowledges and retries.
func (o Opcode) Reliable() bool { return o.Transport() == RC || o.Transport() == XRC }

// ExtensionSize returns the bytes of extension headers that follow the BTH.
func (o Opcode) ExtensionSize() int { return int(extensionSizes[o]) }
