package firmware

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const flushed, bindFailed = 0x05, 0x06 // syndromes

func TestPageListLeadsAcrossPages(t *testing.T) {
	g := newGuest(t)
	const start = 0x7000_0ffd
	key := g.freeKey(ifc.MkcAccessModeMtt) | 7
	if a, b := g.register(key, start, 8, mtts(secondPageAt, firstPageAt)), g.write(key, start, "doorbell"); a != 0 || b != 0 {
		t.Fatalf("syndromes %#x and %#x", a, b)
	}
	if got := string(g.ram[secondPageAt+0xffd:][:3]) + string(g.ram[firstPageAt:][:5]); got != "doorbell" {
		t.Errorf("the pages hold %q", got)
	}
	// The queue pair fails as the responder, which flushes its own request.
	if got := g.write(key, start+1, "doorbell"); got != flushed {
		t.Errorf("a write past the end has syndrome %#x", got)
	}
}

func TestIndirectKeyJoinsParts(t *testing.T) {
	g := newGuest(t)
	key := g.freeKey(ifc.MkcAccessModeKlms)
	list := append(segment(3, g.busKey, secondPageAt+9), segment(5, g.busKey, firstPageAt+1)...)
	if a, b := g.register(key, 0, 8, list), g.write(key, 0, "doorbell"); a != 0 || b != 0 {
		t.Fatalf("syndromes %#x and %#x", a, b)
	}
	if got := string(g.ram[secondPageAt+9:][:3]) + string(g.ram[firstPageAt+1:][:5]); got != "doorbell" {
		t.Errorf("the parts hold %q", got)
	}
}

func TestKeyInUseCannotBeRegistered(t *testing.T) {
	g := newGuest(t)
	key := g.freeKey(ifc.MkcAccessModeMtt)
	if a, b := g.register(key, 0, 8, mtts(firstPageAt)), g.register(key, 0, 8, mtts(firstPageAt)); a != 0 || b != bindFailed {
		t.Errorf("syndromes %#x and %#x", a, b)
	}
}

func TestProgramCannotNamePages(t *testing.T) {
	g := newGuest(t)
	g.qp = g.connect(false)
	if g.register(g.freeKey(ifc.MkcAccessModeMtt), 0, 8, mtts(firstPageAt)) == 0 {
		t.Error("a program's queue pair registered a page by its bus address")
	}
}

func TestRefusalsHaveAStatusAndAName(t *testing.T) {
	g := newGuest(t)
	for _, c := range []struct {
		in     ifc.Struct
		status uint64
		logged string
	}{
		{newCommand(ifc.CmdOpCreateDct, nil), ifc.CmdStatBadOpErr, "CREATE_DCT"},
		{newCommand(0xfffe, nil), ifc.CmdStatBadOpErr, "command 0xfffe"},
		{newCommand(ifc.CmdOpNop, nil)[:4], ifc.CmdStatBadInpLenErr, "NOP"},
		{newCommand(ifc.CmdOpInitHca, nil), ifc.CmdStatBadSysStateErr, "INIT_HCA"},
		{newCommand(ifc.CmdOpAccessReg, ifc.Values{ifc.AccessRegisterIn.RegisterId: 0x9020}), ifc.CmdStatBadParamErr, "register 0x9020"},
		{newCommand(ifc.CmdOpDestroyQp, ifc.Values{ifc.DestroyQpIn.Qpn: 1}), ifc.CmdStatBadResErr, "qpn 0x1 does not exist"},
		{newCommand(ifc.CmdOpDestroyCq, ifc.Values{ifc.DestroyCqIn.Cqn: g.cq}), ifc.CmdStatBadResStateErr, "DESTROY_CQ"},
		{newCommand(ifc.CmdOpRst2initQp, ifc.Values{ifc.Rst2initQpIn.Qpn: g.qp}), ifc.CmdStatBadQpStateErr, "RST2INIT_QP"},
	} {
		g.log = nil
		if _, status := g.try(c.in); status != c.status || len(g.log) != 1 || !strings.Contains(g.log[0], c.logged) {
			t.Errorf("%s: status %#x, want %#x; logged %q", c.logged, status, c.status, g.log)
		}
	}
}

func TestEventQueueInterruptsOnceForEachArming(t *testing.T) {
	g := newGuest(t)
	g.store(eqArmWord, g.eq<<24)
	g.must(newCommand(ifc.CmdOpNop, nil))
	g.Completed(3)
	g.adapter.Ports[0].SetState(ib.PortDown)
	first, second := g.ram[eqAt:], g.ram[eqAt+eventSize:]
	if first[1] != ifc.EventTypeCmd || be.Uint32(first[32:]) != 1<<3 || second[1] != ifc.EventTypePortChange || second[3] != ifc.PortChangeSubtypeDown || second[40] != 0x10 {
		t.Errorf("the EQEs are %x", first[:2*eventSize])
	}
	for consumed, want := range []int{1, 2, 2} {
		if g.interrupts != want {
			t.Errorf("%d interrupts with %d EQEs consumed, want %d", g.interrupts, consumed, want)
		}
		g.store(eqArmWord, g.eq<<24|uint64(min(consumed+1, 2)))
	}
}

// restless is memory in which every doorbell record announces one more each time it is read.
type restless struct {
	memory.Region
	reads uint32
}

func (r *restless) Load32(uint64) (uint32, error) {
	r.reads++
	if r.reads > 1<<20 {
		panic("the adapter does not stop reading")
	}
	return memory.BigEndian(r.reads), nil
}

func TestFlushEndsThoughReceivesKeepComing(t *testing.T) {
	g := newGuest(t)
	ram := &restless{Region: g.ram}
	g.bus.Memory = ram
	in := newCommand(ifc.CmdOpCreateQp, nil)
	in.At(ifc.CreateQpIn.Qpc).Fill(ifc.Values{ifc.Qpc.UarPage: g.uar, ifc.Qpc.CqnSnd: g.cq, ifc.Qpc.CqnRcv: g.cq})
	g.must(newCommand(ifc.CmdOp2errQp, ifc.Values{ifc.Rst2initQpIn.Qpn: g.must(in).Get(ifc.CreateQpOut.Qpn)}))
	if ram.reads < 2 {
		t.Errorf("the record was read %d times", ram.reads)
	}
}

func portInfoCommand() ifc.Struct {
	in := newCommand(ifc.CmdOpMadIfc, ifc.Values{ifc.MadIfcIn.Port: 1})
	copy(in.At(ifc.MadIfcIn.Mad), mad.New(mad.ClassSubnet, mad.Get, new(mad.PortInfo), 0))
	return in
}

func TestAgentsAnswerTheHost(t *testing.T) {
	var info mad.PortInfo
	answer := mad.Message(newGuest(t).must(portInfoCommand()).At(ifc.MadIfcOut.ResponseMadPacket)[:mad.Size])
	if err := info.Decode(answer.Data()); err != nil || info.LID != testLID || info.State != ib.PortActive {
		t.Errorf("LID %v, state %v, error %v", info.LID, info.State, err)
	}
}

func TestTraceDecodes(t *testing.T) {
	g := newGuest(t)
	var lines []string
	g.bus.Trace = func(text string) { lines = append(lines, text) }
	g.must(newCommand(ifc.CmdOpAllocPd, nil))
	g.try(newCommand(ifc.CmdOpDeallocPd, ifc.Values{ifc.DeallocPdIn.Pd: 77}))
	if want := []string{"ALLOC_PD -> OK pd=2", "DEALLOC_PD pd=0x4d -> pd 0x4d does not exist (firmware status 0x05)"}; !slices.Equal(lines, want) {
		t.Errorf("got %q, want %q", lines, want)
	}
	g.must(portInfoCommand())
	if line := lines[len(lines)-1]; !strings.HasPrefix(line, "MAD_IFC port=1 -> OK") || !strings.Contains(line, "PortInfo") {
		t.Errorf("a MAD is traced as %q", line)
	}
}

// misbehave follows a script of four-byte steps: it spoils a driver's commands,
// rings and doorbells. After a reset the adapter must be as new.
func misbehave(t *testing.T, script []byte) {
	g := newGuest(t)
	g.bus.Trace = func(string) {}
	transitions := g.history[len(g.history)-3:]
	key := g.freeKey(ifc.MkcAccessModeMtt)
	g.register(key, 0, 8, mtts(firstPageAt))
	g.register(g.freeKey(ifc.MkcAccessModeKlms), 0, 8, append(segment(4, key, 0), segment(4, key, 4)...))
	g.write(key, 0, "doorbell")
	g.must(portInfoCommand())
	wqes, opcodes := slices.Clone(g.ram[ringAt:][:g.posted*64]), slices.Sorted(maps.Keys(commands))
	in := newCommand(ifc.CmdOpNop, nil)
	for step := range slices.Chunk(script[:len(script)&^3], 4) {
		at, value := int(be.Uint16(step[1:])), step[3]
		switch step[0] % 10 {
		case 0:
			in = slices.Clone(g.history[at%len(g.history)])
		case 1:
			in.Set(ifc.NopIn.Opcode, uint64(opcodes[at%len(opcodes)]))
		case 2:
			in[at%300] = value
		case 3:
			be.PutUint32(in[8:], uint32([]uint64{g.qp, g.cq, g.eq, g.uar, g.pd, key >> 8}[at%6])+uint32(value%2))
		case 4, 5:
			g.try(in)
			g.Completed(int(value % 32))
		case 6:
			g.Execute(in[:at%len(in)], make([]byte, value))
		case 7:
			g.ram[at%ramSize] = value
		case 8:
			g.store(uint64(at%uarSize&^3), []uint64{g.qp << 8, g.cq, g.eq << 24}[value%3]|uint64(value))
		case 9: // post the WQEs again, with one byte spoiled
			g.try(newCommand(ifc.CmdOp2rstQp, ifc.Values{ifc.Rst2initQpIn.Qpn: g.qp}))
			for _, transition := range transitions {
				g.try(transition)
			}
			copy(g.ram[ringAt:], wqes)
			g.ram[ringAt+at%len(wqes)] = value
			g.store(firstQPWord, g.qp<<8)
		}
		g.settle()
	}
	g.Reset()
	card := g.adapter.Inspect()
	if left := len(slices.Collect(card.QPs)) + len(slices.Collect(card.CQs)) + len(slices.Collect(card.Keys)); left > 0 {
		t.Fatalf("%d objects outlive a reset", left)
	}
	g.load()
}

func FuzzGuest(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for range 100 {
		script := make([]byte, 400)
		_, _ = random.Read(script) // it never fails
		f.Add(script)
	}
	f.Fuzz(misbehave)
}

func TestWorkIsCounted(t *testing.T) {
	g := newGuest(t)
	key := g.addKey(ifc.Values{ifc.Mkc.Length64: 1, ifc.Mkc.Lw: 1, ifc.Mkc.Rw: 1})
	before := g.Counts()
	g.must(newCommand(ifc.CmdOpNop, nil))
	g.store(eqArmWord, g.eq<<24)
	g.write(key, firstPageAt, "doorbell")
	// The doorbell record, the WQE and the payload are read.
	if got, want := g.Counts(), (Counts{before.Commands + 1, before.Doorbells + 1, before.Reads + 3}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
