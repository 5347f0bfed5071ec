//go:build judge

package uverbs_test

import (
	"flag"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

var renewTranscript = flag.Bool("renew-libefa", false, "write "+libefaTranscript+" afresh")

func TestJudgeLibefa(t *testing.T) {
	libefa := func(script string) string {
		cmd := exec.Command("../hack/libefa/run", "script")
		cmd.Stdin, cmd.Stderr = strings.NewReader(script), t.Output()
		return string(try(cmd.Output())(t))
	}
	kept := libefa(writeScript(1, 70) + writeScript(2, 70) + writeScript(4, 40))
	if *renewTranscript {
		check(t, os.WriteFile(libefaTranscript, []byte(kept), 0o644))
	}
	if string(try(os.ReadFile(libefaTranscript))(t)) != kept {
		t.Errorf("%s is not what libefa prints", libefaTranscript)
	}

	var scripts strings.Builder
	for seed := range uint64(60) {
		scripts.WriteString(writeScript(seed, 400))
	}
	scripts.WriteString(writeScript(0, 330_000)) // which takes the counts of sends and completions past their 16 bits
	transcript := libefa(scripts.String())
	if last := transcript[strings.LastIndex(transcript, "open"):]; strings.Count(last, "\twqe") <= 1<<16 {
		t.Error("no doorbell wrapped")
	}
	matchTranscript(t, transcript)
	t.Logf("%d WQEs, %d receive descriptors, %d completions and %d doorbells match", strings.Count(transcript, "\twqe"),
		strings.Count(transcript, "\tdescriptor"), strings.Count(transcript, "\tid="), strings.Count(transcript, "\tdoorbell"))
}

// author writes a random script for one QP. Its requests complete in any order, and its queues fill.
type author struct {
	*rand.Rand
	text         strings.Builder
	subCQs, ud   int
	recvBuffers  int
	sends, recvs scriptQueue
}

type scriptQueue struct {
	depth, posted int
	pending       []scriptRequest // with no CQE yet
	unpolled      int
}

type scriptRequest struct {
	ordinal int
	op      efaio.Op
}

func (q *scriptQueue) room() int { return q.depth - len(q.pending) - q.unpolled }

func (q *scriptQueue) add(op efaio.Op) {
	if q.room() > 0 {
		q.pending = append(q.pending, scriptRequest{q.posted, op})
		q.posted++
	}
}

func writeScript(seed uint64, steps int) string {
	a := &author{Rand: rand.New(rand.NewPCG(seed, 0)), subCQs: 1 + int(seed%4), ud: int(seed % 5 / 4), recvBuffers: 1 + int(seed%3)}
	least, sends, recvs := a.IntN(2)*8, 2+a.IntN(14), 1+a.IntN(10)
	up := func(n int) int { return 1 << bits.Len(uint(n-1)) }
	a.sends.depth, a.recvs.depth = up(max(sends, least)), up(recvs*a.recvBuffers)/a.recvBuffers
	a.line("open", a.subCQs, a.IntN(3)*3, least, a.ud, sends, recvs, a.recvBuffers, a.sends.depth+a.recvs.depth)
	for range steps {
		switch n := a.IntN(20); {
		case n < 4:
			for more := a.IntN(max(a.sends.room(), 1)); more >= 0; more-- {
				a.post(min(more, 1))
			}
		case n < 8:
			a.line("recv", append([]any{a.Uint64()}, a.buffers(1+a.IntN(a.recvBuffers), 1<<17)...)...)
			a.recvs.add(0)
		case n < 13:
			a.complete(&a.sends)
		case n < 16:
			a.complete(&a.recvs)
		case n < 19:
			a.line("poll", 1+a.IntN(4))
			a.sends.unpolled, a.recvs.unpolled = 0, 0
		default:
			a.line("arm")
			a.line("event")
		}
	}
	return a.text.String()
}

func (a *author) line(step string, numbers ...any) {
	fmt.Fprintf(&a.text, step+strings.Repeat(" %x", len(numbers))+"\n", numbers...)
}

func (a *author) buffers(n, longest int) (numbers []any) {
	for range n {
		numbers = append(numbers, a.Uint64(), a.IntN(longest+1), a.Uint32())
	}
	return numbers
}

func (a *author) post(more int) {
	kind := []struct {
		opcode int
		op     efaio.Op
	}{
		{abi.WRSend, efaio.OpSend}, {abi.WRSendWithImm, efaio.OpSend},
		{abi.WRRDMARead, efaio.OpRead}, {abi.WRRDMAWrite, efaio.OpWrite}, {abi.WRRDMAWriteWithImm, efaio.OpWrite},
	}[a.IntN(5-3*a.ud)]
	numbers := []any{a.Uint64(), more, kind.opcode, a.Uint32(), a.IntN(1 << 16), a.Uint32()}
	switch {
	case kind.op != efaio.OpSend:
		a.line("post", slices.Concat(numbers, []any{a.Uint64(), a.Uint32()}, a.buffers(min(a.IntN(5), 1), 1<<30))...)
	case a.IntN(2) == 0:
		a.line("post", slices.Concat(numbers, []any{0, 0}, a.buffers(a.IntN(3), 2048))...)
	default:
		for range min(a.IntN(40), efaio.MaxInline) {
			numbers = append(numbers, a.IntN(256))
		}
		a.line("inline", numbers...)
	}
	a.sends.add(kind.op)
}

func (a *author) complete(q *scriptQueue) {
	if len(q.pending) == 0 {
		return
	}
	i := a.IntN(len(q.pending))
	request := q.pending[i]
	q.pending, q.unpolled = slices.Delete(q.pending, i, i+1), q.unpolled+1

	c, sub := efaio.CQE{QPN: nullQPN, Op: request.op}, 0
	if a.IntN(4) == 0 {
		c.Status = efaio.Status(a.IntN(18)) // libefa 56 does not know the next
	}
	if q == &a.recvs {
		c.Recv, c.HasImm, c.Imm, sub = true, a.IntN(2) == 0, a.Uint32(), a.subCQs-1
		c.Len, c.SourceQPN, c.Source = a.Uint32N(8929), uint16(a.Uint32()), efaGID(a.IntN(1000))
		c.AH = []uint16{uint16(a.IntN(1024)), efaio.UnknownAH}[a.IntN(4)/3]
		if c.HasImm && a.IntN(2) == 0 {
			c.Op, c.Len = efaio.OpWrite, a.Uint32N(1<<30)
		}
	}
	numbers := []any{sub, request.ordinal}
	for _, b := range c.Bytes() {
		numbers = append(numbers, b)
	}
	a.line("cqe", numbers...)
}
