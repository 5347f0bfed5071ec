package uverbs_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// hack/libefa/script.h describes scripts and what they print. This is what libefa printed for one.
const libefaTranscript = "testdata/libefa.txt"

func TestEFAMatchesLibefa(t *testing.T) {
	matchTranscript(t, string(try(os.ReadFile(libefaTranscript))(t)))
}

// matchTranscript carries out the steps of a transcript, and expects what follows each.
func matchTranscript(t *testing.T, transcript string) {
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(transcript, "\r", "")), "\n")
	var p player
	for i := 0; i < len(lines); {
		end := i + 1
		for end < len(lines) && strings.HasPrefix(lines[end], "\t") {
			end++
		}
		p.printed = nil
		p.step(t, strings.Fields(lines[i]))
		if want := lines[i+1 : end]; !slices.Equal(p.printed, want) {
			t.Fatalf("line %d, %s\ndoorbell:\n%s\nlibefa:\n%s", i+1, lines[i], strings.Join(p.printed, "\n"), strings.Join(want, "\n"))
		}
		i = end
	}
}

// player is hack/libefa/script.h with doorbell in place of libefa.
type player struct {
	*nullRig
	sendNumbers, recvNumbers [][]byte
	descriptors              int
	printed                  []string
}

func (p *player) print(format string, args ...any) {
	p.printed = append(p.printed, "\t"+fmt.Sprintf(format, args...))
}

func (p *player) step(t *testing.T, words []string) {
	var a []uint64
	for _, word := range words[1:] {
		a = append(a, try(strconv.ParseUint(word, 16, 64))(t))
	}
	switch words[0] {
	case "open":
		e := &nullEFA{subCQs: int(a[0]), maxBatch: int(a[1]), leastSends: int(a[2])}
		config := uverbs.QPConfig{Type: []uverbs.QPType{uverbs.SRD, uverbs.UD}[a[3]], Sends: int(a[4]), Recvs: int(a[5]), SendBuffers: 2, RecvBuffers: int(a[6])}
		*p = player{nullRig: e.rig(t, uverbs.CQConfig{Depth: int(a[7])}, config)}
		p.print("sends=%d recvs=%d sq=%d rq=%d cq=%d", p.qp.Capacity().Sends, p.qp.Capacity().Recvs, e.qp.SQRingSize, e.qp.RQRingSize, e.cqDepth)
	case "post":
		p.post(a, uverbs.Work{Remote: uverbs.Remote{Addr: a[6], Key: uint32(a[7])}, Buffers: buffersOf(a[8:])})
	case "inline":
		p.post(a, uverbs.Work{Inline: [][]byte{bytesOf(a[6:])}})
	case "recv":
		p.recv(a[0], buffersOf(a[1:]))
	case "cqe":
		entry, numbers := bytesOf(a[2:]), p.sendNumbers
		if efaio.ParseCQE(entry).Recv {
			numbers = p.recvNumbers
		}
		p.efa.putCQE(int(a[0]), entry, numbers[a[1]])
	case "poll":
		p.poll(int(a[0]))
	case "arm":
		check(t, p.cq.Arm(false))
		p.print("doorbell %x", p.efa.bell(efaCQBell))
	case "event":
		p.efa.events <- p.efa.cqTag
		try(p.channel.Wait(t.Context()))(t)
	default:
		t.Fatalf("no step %q", words[0])
	}
}

func buffersOf(a []uint64) (buffers []uverbs.Buffer) {
	for b := range slices.Chunk(a, 3) {
		buffers = append(buffers, uverbs.Buffer{Addr: b[0], Len: uint32(b[1]), Key: uint32(b[2])})
	}
	return buffers
}

func bytesOf(a []uint64) []byte {
	bytes := make([]byte, len(a))
	for i := range a {
		bytes[i] = byte(a[i])
	}
	return bytes
}

var scriptOps = map[uint64]uverbs.Op{
	abi.WRSend: uverbs.OpSend, abi.WRSendWithImm: uverbs.OpSendImm, abi.WRRDMARead: uverbs.OpRead,
	abi.WRRDMAWrite: uverbs.OpWrite, abi.WRRDMAWriteWithImm: uverbs.OpWriteImm,
}

// post takes the short way for every other request that has one.
func (p *player) post(a []uint64, w uverbs.Work) {
	w.ID, w.Flags, w.Op, w.Imm = a[0], uverbs.Flags(a[1])*uverbs.More, scriptOps[a[2]], uint32(a[3])
	w.To = uverbs.Destination{AH: p.to.AH, QPN: ib.QPN(a[4]), QKey: ib.QKey(a[5])}
	var err error
	switch short := w.ID%2 == 0; {
	case short && w.Op == uverbs.OpSend && w.Inline != nil:
		err = p.qp.SendInlineTo(w.ID, w.Flags, w.To, w.Inline[0])
	case short && w.Op == uverbs.OpSend:
		err = p.qp.SendTo(w.ID, w.Flags, w.To, w.Buffers...)
	case short && w.Op == uverbs.OpWrite && len(w.Buffers) == 1:
		err = p.qp.WriteTo(w.ID, w.Flags, w.To, w.Remote, w.Buffers[0])
	case short && w.Op == uverbs.OpRead && len(w.Buffers) == 1:
		err = p.qp.ReadFrom(w.ID, w.Flags, w.To, w.Remote, w.Buffers[0])
	default:
		err = p.qp.Post(&w)
	}
	if p.refused(err); w.Flags == uverbs.More {
		return
	}
	for uint32(uint16(len(p.sendNumbers))) != p.efa.bell(efaSendBell) {
		wqe := slices.Clone(p.efa.wqe(len(p.sendNumbers)))
		p.sendNumbers = append(p.sendNumbers, wqe[:2])
		p.print("wqe 0000%x", wqe[2:])
	}
	p.print("doorbell %x", p.efa.bell(efaSendBell))
}

func (p *player) refused(err error) {
	if errors.Is(err, uverbs.ErrQueueFull) {
		p.print("refused")
	} else {
		check(p.tb, err)
	}
}

func (p *player) recv(id uint64, buffers []uverbs.Buffer) {
	var err error
	if len(buffers) == 1 && id%2 == 0 {
		_, err = p.qp.RecvBatch([]uverbs.Receive{{ID: id, Buffer: buffers[0]}})
	} else {
		err = p.qp.Recv(id, buffers...)
	}
	p.refused(err)
	for first := true; uint32(uint16(p.descriptors)) != p.efa.bell(efaRecvBell); first = false {
		d := slices.Clone(p.efa.descriptor(p.descriptors))
		if p.descriptors++; first {
			p.recvNumbers, d[8], d[9] = append(p.recvNumbers, slices.Clone(d[8:10])), 0, 0
		}
		p.print("descriptor %x", d)
	}
	p.print("doorbell %x", p.efa.bell(efaRecvBell))
}

// libefaOpcodes say less than ours: libefa reports a read as a send.
var libefaOpcodes = map[uverbs.Op]int{
	uverbs.OpSend: abi.WCSend, uverbs.OpSendImm: abi.WCSend, uverbs.OpRead: abi.WCSend, uverbs.OpWrite: abi.WCRDMAWrite, uverbs.OpWriteImm: abi.WCRDMAWrite,
	uverbs.OpRecv: abi.WCRecv, uverbs.OpRecvWrite: abi.WCRecvRDMAWithImm,
}

func (p *player) poll(most int) {
	var all []uverbs.Completion
	for n := most; n == most; {
		n = try(p.cq.Poll(p.out[:most]))(p.tb)
		all = append(all, p.out[:n]...)
	}
	slices.SortFunc(all, func(a, b uverbs.Completion) int { return cmp.Compare(a.ID, b.ID) })
	for _, c := range all {
		text := fmt.Sprintf("id=%x qpn=%x status=%d vendor=%d", c.ID, uint32(c.QPN), uint8(c.Status), c.Vendor)
		if c.Status == uverbs.Success {
			text += fmt.Sprintf(" opcode=%d", libefaOpcodes[c.Op])
		}
		if c.Status == uverbs.Success && c.Op >= uverbs.OpRecv {
			text += fmt.Sprintf(" len=%x ah=%x source=%x", c.Len, uint16(c.SourceLID), uint32(c.SourceQPN))
		}
		if c.Flags&uverbs.HasImm != 0 {
			text += fmt.Sprintf(" imm=%x", c.Imm)
		}
		p.print("%s", text)
	}
	p.print("doorbell %x", p.efa.bell(efaCQBell))
}
