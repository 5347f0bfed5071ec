package firmware

import (
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Where the guest keeps things. Each has a page.
const (
	eqAt = iota << pageShift
	cqAt
	ringAt
	recordsAt
	listAt
	sourceAt
	firstPageAt
	secondPageAt
	ramSize

	testLID       = 5
	qpRecordAt    = recordsAt + 64
	logRingBlocks = 5
)

// guest is a small kernel driver. Its queue pair is connected to itself.
type guest struct {
	*Firmware
	t          testing.TB
	clock      *clock.Clock
	ram        memory.Bytes
	log        []string
	interrupts int
	history    []ifc.Struct

	eq, uar, pd, cq, qp, busKey uint64
	posted, polled              int
}

func newGuest(t testing.TB) *guest {
	g := &guest{t: t, clock: clock.New(1), ram: make(memory.Bytes, ramSize)}
	g.clock.Lock()
	t.Cleanup(func() {
		g.clock.Close()
		g.clock.Unlock()
	})
	f := fabric.New(g.clock)
	node := f.AddNode(fabric.NodeConfig{Type: ib.CA, GUID: 0x0002c90300000010, Ports: 2})
	if _, err := f.Connect(node.Port(1), node.Port(2), fabric.LinkConfig{}); err != nil {
		t.Fatal(err)
	}
	node.Port(1).LID = testLID
	node.Port(1).SetState(ib.PortActive)
	g.Firmware = New(hca.New(node, 0, hca.Profile{CQEVersion: 1, MaxKeys: 8, MaxCQs: 8, MaxQPs: 8, MaxCQEs: 255}), Bus{
		Memory: g.ram, Vectors: 2, Interrupt: func(int) { g.interrupts++ }, Log: func(text string) { g.log = append(g.log, text) },
	})
	g.load()
	return g
}

func newCommand(opcode uint64, values ifc.Values) ifc.Struct {
	in := make(ifc.Struct, 512)
	in.Set(ifc.NopIn.Opcode, opcode)
	in.Fill(values)
	return in
}

func (g *guest) try(in ifc.Struct) (out ifc.Struct, status uint64) {
	out = make(ifc.Struct, 512)
	g.Execute(in, out)
	return out, out.Get(ifc.NopOut.Status)
}

func (g *guest) must(in ifc.Struct) ifc.Struct {
	g.t.Helper()
	out, status := g.try(in)
	if status != 0 {
		g.t.Fatal(g.log)
	}
	g.history = append(g.history, in)
	return out
}

func (g *guest) load() {
	clear(g.ram)
	g.posted, g.polled = 0, 0
	g.must(newCommand(ifc.CmdOpEnableHca, nil))
	g.must(newCommand(ifc.CmdOpInitHca, nil))
	g.uar = g.must(newCommand(ifc.CmdOpAllocUar, nil)).Get(ifc.AllocUarOut.Uar)
	g.pd = g.must(newCommand(ifc.CmdOpAllocPd, nil)).Get(ifc.AllocPdOut.Pd)

	in := newCommand(ifc.CmdOpCreateEq, nil)
	in.At(ifc.CreateEqIn.EqContextEntry).Fill(ifc.Values{ifc.Eqc.LogEqSize: 2, ifc.Eqc.UarPage: g.uar})
	be.PutUint64(in.At(ifc.CreateEqIn.EventBitmask), 1<<ifc.EventTypeCmd|1<<ifc.EventTypePortChange)
	g.eq = g.must(in).Get(ifc.CreateEqOut.EqNumber)

	in = newCommand(ifc.CmdOpCreateCq, nil)
	in.At(ifc.CreateCqIn.CqContext).Fill(ifc.Values{ifc.Cqc.LogCqSize: 6, ifc.Cqc.UarPage: g.uar, ifc.Cqc.CEqnOrApuElement: g.eq, ifc.Cqc.DbrAddr: recordsAt})
	be.PutUint64(in.At(ifc.CreateCqIn.Pas), cqAt)
	g.cq = g.must(in).Get(ifc.CreateCqOut.Cqn)

	g.busKey = g.addKey(ifc.Values{ifc.Mkc.Length64: 1, ifc.Mkc.Lw: 1})
	g.qp = g.connect(true)
}

func (g *guest) addKey(context ifc.Values) uint64 {
	in := newCommand(ifc.CmdOpCreateMkey, nil)
	context[ifc.Mkc.Pd] = g.pd
	in.At(ifc.CreateMkeyIn.MemoryKeyMkeyEntry).Fill(context)
	return g.must(in).Get(ifc.CreateMkeyOut.MkeyIndex) << 8
}

func (g *guest) freeKey(mode uint64) uint64 {
	return g.addKey(ifc.Values{ifc.Mkc.Free: 1, ifc.Mkc.AccessMode10: mode, ifc.Mkc.TranslationsOctwordSize: 4})
}

func (g *guest) connect(privileged bool) uint64 {
	in := newCommand(ifc.CmdOpCreateQp, nil)
	in.At(ifc.CreateQpIn.Qpc).Fill(ifc.Values{
		ifc.Qpc.UarPage: g.uar, ifc.Qpc.CqnSnd: g.cq, ifc.Qpc.CqnRcv: g.cq, ifc.Qpc.Rlky: bit(privileged),
		ifc.Qpc.RqType: ifc.ZeroLenRq, ifc.Qpc.LogSqSize: logRingBlocks, ifc.Qpc.DbrAddr: qpRecordAt,
	})
	be.PutUint64(in.At(ifc.CreateQpIn.Pas), ringAt)
	number := g.must(in).Get(ifc.CreateQpOut.Qpn)
	for _, opcode := range []uint64{ifc.CmdOpRst2initQp, ifc.CmdOpInit2rtrQp, ifc.CmdOpRtr2rtsQp} {
		in = newCommand(opcode, ifc.Values{ifc.Rst2initQpIn.Qpn: number})
		c := in.At(ifc.Rst2initQpIn.Qpc)
		c.Fill(ifc.Values{ifc.Qpc.Pd: g.pd, ifc.Qpc.Rwe: 1, ifc.Qpc.Mtu: uint64(ib.MTU1024), ifc.Qpc.RemoteQpn: number})
		c.At(ifc.Qpc.PrimaryAddressPath).Fill(ifc.Values{ifc.Ads.VhcaPortNum: 1, ifc.Ads.Rlid: testLID})
		g.must(in)
	}
	g.posted = 0
	return number
}

func (g *guest) store(at uint64, word uint64) {
	g.Store(g.uar*uarSize+at, be.AppendUint32(nil, uint32(word)))
}

// settle runs the fabric for a while. It may never fall idle, since retries can be endless.
func (g *guest) settle() {
	steps := 0
	g.clock.Settle(func() bool {
		steps++
		return steps > 200
	})
}

// post runs one signalled WQE, and returns the syndrome of its CQE.
func (g *guest) post(opcode, immediate uint64, body []byte) uint8 {
	g.t.Helper()
	wqe := be.AppendUint32(nil, uint32(g.posted<<8)|uint32(opcode))
	wqe = be.AppendUint32(wqe, uint32(g.qp<<8)|uint32(1+len(body)/hca.SegmentSize))
	wqe = be.AppendUint32(wqe, ifc.WqeCtrlCqUpdate)
	wqe = append(be.AppendUint32(wqe, uint32(immediate)), body...)
	copy(g.ram[ringAt+g.posted*hca.BlockSize:], wqe)
	g.posted += (len(wqe) + hca.BlockSize - 1) / hca.BlockSize
	be.PutUint32(g.ram[qpRecordAt+4:], uint32(g.posted))
	g.Store(g.uar*uarSize+0x800, wqe[:8])
	g.settle()

	cqe := g.ram[cqAt+g.polled*64:]
	g.polled++
	if be.Uint32(cqe[56:]) != uint32(opcode<<24|g.qp) {
		g.t.Fatalf("the CQE is %x", cqe[:64])
	}
	if cqe[63]>>4 == ifc.CqeReq {
		return 0
	}
	return cqe[55]
}

func segment(length, key, address uint64) []byte {
	return be.AppendUint64(be.AppendUint64(nil, length<<32|key), address)
}

// register posts the WQE of set_reg_wr in Linux's mlx5/wr.c, with its list in memory.
func (g *guest) register(key, start, length uint64, list []byte) uint8 {
	copy(g.ram[listAt:], list)
	control, context := make([]byte, 48), make(ifc.Struct, 64)
	control[0], control[5] = ifc.UmrCheckNotFree, 4
	be.PutUint64(control[8:], 1<<0|1<<1|1<<6|1<<13|1<<18|1<<20|1<<29) // length, page size, start, tag, two rights, free
	context.Fill(ifc.Values{ifc.Mkc.Lw: 1, ifc.Mkc.Rw: 1, ifc.Mkc.Mkey70: key, ifc.Mkc.StartAddr: start, ifc.Mkc.Len: length, ifc.Mkc.LogPageSize: pageShift})
	return g.post(ifc.OpcodeUmr, key, append(append(control, context...), segment(64, g.busKey, listAt)...))
}

func (g *guest) write(key, address uint64, text string) uint8 {
	copy(g.ram[sourceAt:], text)
	remote := be.AppendUint64(be.AppendUint64(nil, address), key<<32)
	return g.post(ifc.OpcodeRdmaWrite, 0, append(remote, segment(uint64(len(text)), g.busKey, sourceAt)...))
}

func mtts(pages ...uint64) (list []byte) {
	for _, page := range pages {
		list = be.AppendUint64(list, page|3)
	}
	return list
}
