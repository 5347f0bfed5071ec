package mlx

import (
	"fmt"
	"net/netip"
	"strings"
)

// RawPacket is the transport of an Ethernet queue, whose WQEs can be viewed
// but not posted.
const RawPacket Transport = 8

// Opcodes that only other drivers write.
const (
	opcodeNOP        Opcode = 0x00
	opcodeTSO        Opcode = 0x0e
	opcodeMultiFrame Opcode = 0x29
)

// SendWQE views an entry of a send queue. A WQE does not say which transport it
// is for, and its segments depend on that. Bytes must hold at least the
// 16-byte control segment, except for Segments and String, which take anything.
type SendWQE struct {
	Bytes     []byte
	Transport Transport
}

func (w SendWQE) control() *controlSegment { return viewOf[controlSegment](w.Bytes) }

// Opcode returns the operation.
func (w SendWQE) Opcode() Opcode { return w.control().opcode }

// Index returns the entry's place in its queue, which its CQE repeats.
func (w SendWQE) Index() uint16 { return be.Uint16(w.control().index[:]) }

// QPN returns the number of the queue pair.
func (w SendWQE) QPN() uint32 {
	qpn := w.control().qpn
	return be.Uint32([]byte{0, qpn[0], qpn[1], qpn[2]})
}

// Size returns the length that the control segment gives, in bytes.
func (w SendWQE) Size() int { return int(w.control().size()) }

// The fields of each segment, by byte, bit and width. They are written apart from the
// structs in wqe.go, since they split those further and include what only others post.
var (
	controlFlags = []bitName{
		{0x0c, 0x08, "completion requested"}, {0x0c, 0x0c, "completion and event requested"}, {0x02, 0x02, "solicited"},
		{0xe0, 0x80, "fence"}, {0xe0, 0x20, "small fence"}, {0xe0, 0x40, "plain fence"}, {0xe0, 0x60, "strong ordering"},
	}
	controlSpecs = []fieldSpec{
		{"OpMod", 0, 0, 8, inDecimal},
		{"Index", 1, 0, 16, inDecimal},
		{"Opcode", 3, 0, 8, named[Opcode]},
		{"QPN", 4, 0, 24, asQPN},
		{"Units", 7, 2, 6, formatted("%d of 16 bytes")},
		{"Signature", 8, 0, 8, asByte},
		{"Flags", 11, 0, 8, asFlags(controlFlags...)},
	}
	controlLastWord = map[Opcode]string{OpcodeSendImm: "Immediate", OpcodeWriteImm: "Immediate", OpcodeSendInv: "InvalidateKey", OpcodeUMR: "Key"}

	dataSpecs   = []fieldSpec{{"ByteCount", 0, 0, 32, inDecimal}, {"LKey", 4, 0, 32, asKey}, {"Address", 8, 0, 64, inHex}}
	remoteSpecs = []fieldSpec{{"Address", 0, 0, 64, inHex}, {"RKey", 8, 0, 32, asKey}}
	atomicSpecs = []fieldSpec{{"SwapAdd", 0, 0, 64, inHex}, {"Compare", 8, 0, 64, inHex}}

	datagramSpecs = []fieldSpec{
		{"QKey", 0, 0, 32, asKey},
		{"Extended", 8, 0, 1, inDecimal},
		{"DestQP", 9, 0, 24, asQPN},
		{"Rate", 12, 0, 4, inDecimal},
		{"SL", 12, 4, 4, inDecimal},
		{"PathBits", 13, 1, 7, inDecimal},
		{"DLID", 14, 0, 16, inDecimal}, // on RoCE v2, the UDP source port
		rawBytes("MAC", 20, 6),
		{"TrafficClass", 26, 0, 8, inDecimal},
		{"HopLimit", 27, 0, 8, inDecimal},
		{"GRH", 28, 0, 2, inDecimal},
		{"GIDIndex", 28, 4, 8, inDecimal},
		{"FlowLabel", 29, 4, 20, inHex},
		rawBytes("DGID", 32, 16),
	}
	ethernetSpecs = []fieldSpec{
		{"Checksums", 4, 0, 8, asFlags(bitName{0x40, 0x40, "L3"}, bitName{0x80, 0x80, "L4"})},
		{"MSS", 6, 0, 16, inDecimal},
		{"InlineSize", 12, 6, 10, inDecimal},
	}
	umrSpecs = []fieldSpec{
		{"Flags", 0, 0, 8, asFlags(bitName{0x80, 0x80, "inline"}, bitName{0x20, 0x20, "check free"}, bitName{0x10, 0x10, "translation offset"}, bitName{0x08, 0x08, "check QPN"})},
		{"TranslationUnits", 4, 0, 16, inDecimal},
		{"TranslationOffset", 6, 0, 16, inDecimal},
		{"KeyMask", 8, 0, 64, inHex},
	}
	keySpecs = []fieldSpec{
		{"Free", 0, 1, 1, inDecimal},
		{"Access", 2, 0, 8, asFlags(bitName{0x04, 0x04, "local read"}, bitName{0x08, 0x08, "local write"},
			bitName{0x10, 0x10, "remote read"}, bitName{0x20, 0x20, "remote write"}, bitName{0x40, 0x40, "atomic"})},
		{"QPN", 4, 0, 24, asQPN},
		{"KeyTag", 7, 0, 8, asByte},
		{"Start", 16, 0, 64, inHex},
		{"Length", 24, 0, 64, inDecimal},
	}
)

// wqeWalk cuts a WQE into segments, and sums each up.
type wqeWalk struct {
	entry    []byte
	at       int
	segments []Segment
	notes    []string
	err      error
}

// take reads the next segment, unless the entry ends inside it.
func (k *wqeWalk) take(name string, size int, specs ...fieldSpec) (s Segment, ok bool) {
	if k.err == nil && k.at+size > len(k.entry) {
		k.err = fmt.Errorf("its %s segment needs bytes %d to %d, but the WQE has %d", name, k.at, k.at+size-1, len(k.entry))
	}
	if k.err != nil {
		return Segment{}, false
	}
	s = readSegment(name, k.entry, k.at, specs...)
	k.segments = append(k.segments, s)
	k.at += size
	return s, true
}

func (k *wqeWalk) note(format string, args ...any) {
	if k.err == nil {
		k.notes = append(k.notes, fmt.Sprintf(format, args...))
	}
}

func (k *wqeWalk) more() bool { return k.err == nil && k.at+segmentSize <= len(k.entry) }

// peek views the next segment as a data segment. There must be more.
func (k *wqeWalk) peek() *dataSegment { return viewOf[dataSegment](k.entry[k.at:]) }

func wholeSegments(bytes int) int { return (bytes + segmentSize - 1) &^ (segmentSize - 1) }

func (k *wqeWalk) pointer() {
	s, _ := k.take("data", segmentSize, dataSpecs...)
	k.note("%s bytes at %s lkey %s", s.text("ByteCount"), s.text("Address"), s.text("LKey"))
}

func (k *wqeWalk) data() {
	for k.more() {
		length := k.peek().length.value()
		if length&inlineBit == 0 {
			k.pointer()
			continue
		}
		size := int(length & mask24)
		k.take("inline", wholeSegments(inlineHeaderSize+size), fieldSpec{"ByteCount", 0, 1, 31, inDecimal}, rawBytes("Data", inlineHeaderSize, size))
		k.note("%d bytes inline", size)
	}
}

func (k *wqeWalk) remote() {
	s, _ := k.take("remote address", segmentSize, remoteSpecs...)
	k.note("remote %s rkey %s", s.text("Address"), s.text("RKey"))
}

func (k *wqeWalk) datagram() {
	if s, ok := k.take("datagram", avSize, datagramSpecs...); ok {
		s.Fields[len(s.Fields)-1].Text = netip.AddrFrom16([16]byte(k.entry[k.at-16:])).String()
		k.note("to QP %s LID %s SL %s", s.text("DestQP"), s.text("DLID"), s.text("SL"))
	}
}

func (k *wqeWalk) ethernet() {
	const sizeAt, headerAt, sizeMask = 12, 14, 0x3ff // struct mlx5_wqe_eth_seg
	specs, size := ethernetSpecs, 0
	if k.more() {
		size = int(be.Uint16(k.entry[k.at+sizeAt:]) & sizeMask)
	}
	if size > 0 {
		specs = append(specs[:len(specs):len(specs)], rawBytes("Headers", headerAt, size))
	}
	k.take("Ethernet", wholeSegments(headerAt+size), specs...)
	k.note("%d header bytes inline", size)
}

func (w SendWQE) walk() *wqeWalk {
	k := &wqeWalk{entry: w.Bytes}
	if !k.more() {
		k.take("control", segmentSize)
		return k
	}
	op := w.Opcode()
	specs := controlSpecs
	if name, ok := controlLastWord[op]; ok {
		specs = append(specs[:len(specs):len(specs)], fieldSpec{name, 12, 0, 32, asKey})
	}
	k.take("control", segmentSize, specs...)
	k.note("%v, QPN 0x%06x, index %d", op, w.QPN(), w.Index())
	k.notes = append(k.notes, bitNames(uint64(w.control().flags), controlFlags)...)
	if _, ok := controlLastWord[op]; ok {
		k.note("carrying 0x%08x", w.control().operand.value())
	}
	if w.Size() == 0 || w.Size() > len(w.Bytes) {
		k.err = fmt.Errorf("its control segment gives a size of %d bytes, and there are %d", w.Size(), len(w.Bytes))
		return k
	}
	k.entry = w.Bytes[:w.Size()]
	k.body(op, w.Transport)
	return k
}

func (k *wqeWalk) body(op Opcode, transport Transport) {
	if transport == XRCSend && op != OpcodeUMR && op != opcodeNOP {
		s, _ := k.take("XRC", segmentSize, fieldSpec{"SRQ", 1, 0, 24, asQPN})
		k.note("SRQ %s", s.text("SRQ"))
	}
	switch op {
	case OpcodeSend, OpcodeSendImm, OpcodeSendInv, opcodeTSO, opcodeMultiFrame:
		if transport == UD {
			k.datagram()
		}
		if transport == RawPacket || op == opcodeTSO || op == opcodeMultiFrame {
			k.ethernet()
		}
	case OpcodeWrite, OpcodeWriteImm, OpcodeRead:
		k.remote()
	case OpcodeCompareSwap, OpcodeFetchAdd:
		k.remote()
		s, _ := k.take("atomic", segmentSize, atomicSpecs...)
		k.note("operand %s compare %s", s.text("SwapAdd"), s.text("Compare"))
	case OpcodeUMR:
		k.take("UMR control", int(sizeOf[umrSegment]()), umrSpecs...)
		k.take("key context", blockSize, keySpecs...)
		for k.more() && k.peek().length != 0 { // the list is padded with zeros
			k.pointer()
		}
		return
	default:
		if rest := len(k.entry) - k.at; rest > 0 && op != opcodeNOP {
			k.take("other", rest, rawBytes("Data", 0, rest))
		}
		return
	}
	k.data()
}

func (k *wqeWalk) String() string {
	if k.err != nil {
		return strings.Join(append(k.notes, "malformed: "+k.err.Error()), ", ")
	}
	return strings.Join(k.notes, ", ")
}

// Segments returns the WQE's segments. If it is malformed, it returns those
// before the fault, and an error.
func (w SendWQE) Segments() ([]Segment, error) {
	k := w.walk()
	return k.segments, k.err
}

// String sums the WQE up in one line.
func (w SendWQE) String() string { return w.walk().String() }

// RecvWQE views an entry of a receive queue: a list of buffers, which in a
// shared queue follows a link to the next entry.
type RecvWQE struct {
	Bytes  []byte
	Shared bool
}

func (w RecvWQE) walk() *wqeWalk {
	k := &wqeWalk{entry: w.Bytes}
	if w.Shared {
		s, _ := k.take("link", segmentSize, fieldSpec{"Next", 2, 0, 16, inDecimal})
		k.note("next %s", s.text("Next"))
	}
	for k.err == nil && k.at < len(k.entry) {
		if k.more() && k.peek().key.value() == endOfList {
			break
		}
		k.pointer()
	}
	if len(k.notes) == 0 {
		k.note("no buffer")
	}
	return k
}

// Segments is like [SendWQE.Segments].
func (w RecvWQE) Segments() ([]Segment, error) {
	k := w.walk()
	return k.segments, k.err
}

// String sums the WQE up in one line.
func (w RecvWQE) String() string { return w.walk().String() }
