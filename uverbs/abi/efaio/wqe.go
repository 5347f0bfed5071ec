package efaio

import (
	"errors"
	"fmt"
)

// The sizes of descriptors, and what one holds.
const (
	SendWQESize  = 64
	RecvDescSize = 16
	MaxBuffers   = 2  // of a send; a read or write has one
	MaxInline    = 32 // bytes
	KeyMask      = 1<<24 - 1
)

// The bits of a send WQE's bytes 2 and 3, which are ctrl1 and ctrl2.
const (
	SendOpMask     = 0x0f
	SendHasImm     = 1 << 4
	SendInline     = 1 << 5
	SendExtension  = 1 << 6
	SendMeta       = 1 << 7
	SendPhase      = 1 << 8
	SendFirst      = 1 << 10
	SendLast       = 1 << 11
	SendCompletion = 1 << 12

	// SendAlways are the bits that every WQE has.
	SendAlways = SendMeta | SendFirst | SendLast | SendCompletion
)

// The bits beside a receive descriptor's key.
const (
	RecvFirst uint32 = 1 << 30
	RecvLast  uint32 = 1 << 31
)

// Op is enum efa_io_send_op_type.
type Op uint8

// The operations.
const (
	OpSend Op = iota
	OpRead
	OpWrite
)

func (o Op) String() string {
	if names := [...]string{"SEND", "RDMA_READ", "RDMA_WRITE"}; int(o) < len(names) {
		return names[o]
	}
	return fmt.Sprintf("op %d", uint8(o))
}

// Buffer is a range of local or remote memory.
type Buffer struct {
	Addr     uint64
	Len, Key uint32
}

func parseBuffer(b []byte) Buffer {
	return Buffer{Len: le.Uint32(b), Key: le.Uint32(b[4:]), Addr: le.Uint64(b[8:])}
}

func (b Buffer) String() string { return fmt.Sprintf("%#x+%d key=%#x", b.Addr, b.Len, b.Key) }

// SendWQE is struct efa_io_tx_wqe.
type SendWQE struct {
	ID      uint16
	Op      Op
	Control uint16 // ctrl1 and ctrl2
	Phase   bool   // clear in the ring's first lap
	HasImm  bool
	Imm     uint32
	AH, QPN uint16
	QKey    uint32

	IsInline bool
	Count    int // of inline bytes or of buffers; see Check
	Remote   Buffer
	buffers  [MaxBuffers]Buffer
	inline   [MaxInline]byte
}

// ParseSendWQE reads a WQE, however wrong.
func ParseSendWQE(b *[SendWQESize]byte) SendWQE {
	control := le.Uint16(b[2:])
	w := SendWQE{
		ID: le.Uint16(b[:]), Op: Op(control & SendOpMask), Control: control,
		Phase: control&SendPhase != 0, HasImm: control&SendHasImm != 0, IsInline: control&SendInline != 0,
		QPN: le.Uint16(b[4:]), Count: int(le.Uint16(b[6:])), Imm: le.Uint32(b[8:]), AH: le.Uint16(b[12:]), QKey: le.Uint32(b[16:]),
	}
	switch {
	case w.Op != OpSend:
		w.Remote, w.buffers[0] = parseBuffer(b[32:]), parseBuffer(b[48:])
	case w.IsInline:
		w.inline = [MaxInline]byte(b[32:])
	default:
		w.buffers = [MaxBuffers]Buffer{parseBuffer(b[32:]), parseBuffer(b[48:])}
	}
	return w
}

func (w *SendWQE) room() int {
	switch {
	case w.IsInline && w.Op != OpSend:
		return 0
	case w.IsInline:
		return MaxInline
	case w.Op != OpSend:
		return 1
	}
	return MaxBuffers
}

// Buffers returns the local buffers.
func (w *SendWQE) Buffers() []Buffer {
	if w.IsInline {
		return nil
	}
	return w.buffers[:min(w.Count, w.room())]
}

// Inline returns the inline data.
func (w *SendWQE) Inline() []byte {
	if !w.IsInline {
		return nil
	}
	return w.inline[:min(w.Count, w.room())]
}

// Check returns what is malformed in the WQE, or nil.
func (w *SendWQE) Check() error {
	switch {
	case w.Op > OpWrite:
		return fmt.Errorf("there is no %v", w.Op)
	case w.Control&(SendAlways|SendExtension) != SendAlways:
		return errors.New("it needs the bits meta_desc, first, last and comp_req, and not meta_extension")
	case w.IsInline && w.Op != OpSend:
		return fmt.Errorf("%v takes no inline data", w.Op)
	case w.HasImm && w.Op == OpRead:
		return fmt.Errorf("%v takes no immediate", w.Op)
	case w.Count > w.room():
		return fmt.Errorf("its length is %d, and it has room for %d", w.Count, w.room())
	}
	return nil
}

func (w SendWQE) String() string {
	text := fmt.Sprintf("%v id=%d ah=%d dqpn=%#x qkey=%#x", w.Op, w.ID, w.AH, w.QPN, w.QKey)
	if w.HasImm {
		text += fmt.Sprintf(" imm=%#x", w.Imm)
	}
	if w.Op != OpSend {
		text += fmt.Sprintf(" remote=[%v]", w.Remote)
	}
	if w.IsInline {
		text += fmt.Sprintf(" inline=%d", w.Count)
	}
	for _, b := range w.Buffers() {
		text += fmt.Sprintf(" [%v]", b)
	}
	if err := w.Check(); err != nil {
		text += " malformed: " + err.Error()
	}
	return text
}

// RecvDesc is struct efa_io_rx_desc: one buffer of a receive.
type RecvDesc struct {
	Buffer
	ID          uint16 // in the first descriptor only
	First, Last bool
}

// ParseRecvDesc reads a receive descriptor.
func ParseRecvDesc(b *[RecvDescSize]byte) RecvDesc {
	key := le.Uint32(b[12:])
	return RecvDesc{
		Buffer: Buffer{Addr: le.Uint64(b[:]), Len: uint32(le.Uint16(b[10:])), Key: key & KeyMask},
		ID:     le.Uint16(b[8:]), First: key&RecvFirst != 0, Last: key&RecvLast != 0,
	}
}

func (d RecvDesc) String() string {
	if d.First {
		return fmt.Sprintf("RECV id=%d [%v]", d.ID, d.Buffer)
	}
	return fmt.Sprintf("[%v]", d.Buffer)
}
