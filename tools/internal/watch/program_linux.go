package watch

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf/asm"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// Each watched function gets two programs. One notes the time at its entry. The
// other, at its exit, queues a record and then the caller's own bytes: only
// there is a MAD whole, since the kernel cuts it into RMPP segments.

// probe is a file operation of the kernel: (file, request or buffer, argument or length, …).
type probe struct {
	module, function string
	arguments        int16 // its result follows them in the program's context
	kind             probeKind
}

type probeKind uint32

const (
	verbsIoctl probeKind = iota
	commandWrite
	madWrite
	madRead
)

var probes = []probe{
	{"ib_uverbs", "ib_uverbs_ioctl", 3, verbsIoctl},
	{"ib_uverbs", "ib_uverbs_write", 4, commandWrite},
	{"rdma_ucm", "ucma_write", 4, commandWrite},
	{"ib_umad", "ib_umad_write", 4, madWrite},
	{"ib_umad", "ib_umad_read", 4, madRead},
}

// record is what a program queues, before the caller's bytes.
type record struct {
	Start, End uint64 // CLOCK_MONOTONIC
	Result     int64
	Length     uint64 // of the caller's buffer
	Copied     uint64
	Request    uint64 // of an ioctl
	PID        uint32
	Kind       probeKind
	Process    [16]byte
	Node       [16]byte
}

// Room in the queue is reserved in a few fixed sizes, because the verifier wants constants.
var (
	commandRoom = []int32{512}
	madRoom     = []int32{320, 8 << 10, 128 << 10, 4 << 20}
)

// The maps.
const (
	eventsMap  = "events"
	startedMap = "started" // entry times, by thread
	lostMap    = "lost"
)

// Slots on the programs' stack.
const (
	threadSlot  = -8
	timeSlot    = -16
	scratchSlot = -24
)

// Registers that helper calls preserve.
const (
	ctxReg    = asm.R6
	bufferReg = asm.R7
	lengthReg = asm.R8
	recordReg = asm.R9
)

// assembler writes the programs for one kernel.
type assembler struct {
	pid              uint32
	dentryAt, nameAt int32 // file.f_path.dentry, and dentry.d_name.name
}

func stackAddress(to asm.Register, slot int32) asm.Instructions {
	return asm.Instructions{asm.Mov.Reg(to, asm.RFP), asm.Add.Imm(to, slot)}
}

func mapAndKey(name string, slot int32) asm.Instructions {
	return append(stackAddress(asm.R2, slot), asm.LoadMapPtr(asm.R1, 0).WithReference(name))
}

func label(name string, code asm.Instructions) asm.Instructions {
	code[0] = code[0].WithSymbol(name)
	return code
}

func done() asm.Instructions {
	return label("done", asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()})
}

// begin leaves unless the process is watched, and stores the thread's ID.
func (a assembler) begin() asm.Instructions {
	code := asm.Instructions{
		asm.Mov.Reg(ctxReg, asm.R1),
		asm.FnGetCurrentPidTgid.Call(),
		asm.StoreMem(asm.RFP, threadSlot, asm.R0, asm.DWord),
	}
	if a.pid != 0 {
		code = append(code, asm.RSh.Imm(asm.R0, 32), asm.JNE.Imm(asm.R0, int32(a.pid), "done"))
	}
	return code
}

func (a assembler) entry() asm.Instructions {
	return slices.Concat(
		a.begin(),
		asm.Instructions{asm.FnKtimeGetNs.Call(), asm.StoreMem(asm.RFP, timeSlot, asm.R0, asm.DWord)},
		mapAndKey(startedMap, threadSlot),
		stackAddress(asm.R3, timeSlot),
		asm.Instructions{asm.Mov.Imm(asm.R4, 0), asm.FnMapUpdateElem.Call()},
		done(),
	)
}

func (a assembler) exit(p probe) asm.Instructions {
	rooms := commandRoom
	if p.kind == madWrite || p.kind == madRead {
		rooms = madRoom
	}
	code := slices.Concat(a.begin(), takeStart(), findBuffer(p))
	for i, room := range rooms {
		// Each size has its own copy of the rest, so that the verifier knows the room.
		block := a.queue(p, room, fmt.Sprint("copy", i))
		if i < len(rooms)-1 {
			block = slices.Insert(block, 0, asm.JGT.Imm(lengthReg, room, fmt.Sprint("room", i+1)))
		}
		code = append(code, label(fmt.Sprint("room", i), block)...)
	}
	return slices.Concat(code, countLoss(), done())
}

// takeStart moves the thread's entry time to timeSlot. A call that began before
// the programs were attached has none.
func takeStart() asm.Instructions {
	return slices.Concat(
		mapAndKey(startedMap, threadSlot),
		asm.Instructions{
			asm.FnMapLookupElem.Call(),
			asm.JEq.Imm(asm.R0, 0, "done"),
			asm.LoadMem(asm.R1, asm.R0, 0, asm.DWord),
			asm.StoreMem(asm.RFP, timeSlot, asm.R1, asm.DWord),
		},
		mapAndKey(startedMap, threadSlot),
		asm.Instructions{asm.FnMapDeleteElem.Call()},
	)
}

func argument(to asm.Register, n int16) asm.Instruction {
	return asm.LoadMem(to, ctxReg, 8*n, asm.DWord)
}

// findBuffer sets bufferReg and lengthReg to the caller's bytes.
func findBuffer(p probe) asm.Instructions {
	switch p.kind {
	case verbsIoctl: // its header begins with its length
		return slices.Concat(
			asm.Instructions{argument(bufferReg, 2)},
			stackAddress(asm.R1, scratchSlot),
			asm.Instructions{
				asm.Mov.Imm(asm.R2, 2), asm.Mov.Reg(asm.R3, bufferReg), asm.FnProbeReadUser.Call(),
				asm.LoadMem(lengthReg, asm.RFP, scratchSlot, asm.Half),
			})
	case madRead: // a read that fails carries no MAD
		return asm.Instructions{argument(bufferReg, 1), argument(lengthReg, p.arguments), asm.JSLE.Imm(lengthReg, 0, "done")}
	}
	return asm.Instructions{argument(bufferReg, 1), argument(lengthReg, 2)}
}

func (a assembler) queue(p probe, room int32, copyLabel string) asm.Instructions {
	var r record
	size := int32(abi.Size[record]())
	store := func(at uintptr, from asm.Register) asm.Instruction {
		return asm.StoreMem(recordReg, int16(at), from, asm.DWord)
	}
	into := func(at uintptr) asm.Instructions {
		return asm.Instructions{asm.Mov.Reg(asm.R1, recordReg), asm.Add.Imm(asm.R1, int32(at))}
	}
	return slices.Concat(
		asm.Instructions{
			asm.LoadMapPtr(asm.R1, 0).WithReference(eventsMap), asm.Mov.Imm(asm.R2, size+room), asm.Mov.Imm(asm.R3, 0),
			asm.FnRingbufReserve.Call(),
			asm.JEq.Imm(asm.R0, 0, "lost"),
			asm.Mov.Reg(recordReg, asm.R0),

			asm.FnKtimeGetNs.Call(), store(unsafe.Offsetof(r.End), asm.R0),
			asm.LoadMem(asm.R0, asm.RFP, timeSlot, asm.DWord), store(unsafe.Offsetof(r.Start), asm.R0),
			argument(asm.R0, p.arguments), store(unsafe.Offsetof(r.Result), asm.R0),
			argument(asm.R0, 1), store(unsafe.Offsetof(r.Request), asm.R0),
			store(unsafe.Offsetof(r.Length), lengthReg),
			asm.LoadMem(asm.R0, asm.RFP, threadSlot, asm.DWord), asm.RSh.Imm(asm.R0, 32),
			asm.StoreMem(recordReg, int16(unsafe.Offsetof(r.PID)), asm.R0, asm.Word),
			asm.StoreImm(recordReg, int16(unsafe.Offsetof(r.Kind)), int64(p.kind), asm.Word),
		},
		into(unsafe.Offsetof(r.Process)),
		asm.Instructions{asm.Mov.Imm(asm.R2, int32(len(r.Process))), asm.FnGetCurrentComm.Call()},

		asm.Instructions{argument(asm.R3, 0)},
		follow(a.dentryAt), follow(a.nameAt),
		into(unsafe.Offsetof(r.Node)),
		asm.Instructions{
			asm.Mov.Imm(asm.R2, int32(len(r.Node))), asm.FnProbeReadKernelStr.Call(),

			asm.JLE.Imm(lengthReg, room, copyLabel),
			asm.Mov.Imm(lengthReg, room),
		},
		label(copyLabel, into(uintptr(size))),
		asm.Instructions{
			store(unsafe.Offsetof(r.Copied), lengthReg),
			asm.Mov.Reg(asm.R2, lengthReg), asm.Mov.Reg(asm.R3, bufferReg), asm.FnProbeReadUser.Call(),
			asm.Mov.Reg(asm.R1, recordReg), asm.Mov.Imm(asm.R2, 0), asm.FnRingbufSubmit.Call(),
			asm.Ja.Label("done"),
		},
	)
}

// follow replaces the kernel pointer in R3 with the one at an offset from it.
func follow(offset int32) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.Add.Imm(asm.R3, offset), asm.Mov.Imm(asm.R2, 8)},
		stackAddress(asm.R1, scratchSlot),
		asm.Instructions{asm.FnProbeReadKernel.Call(), asm.LoadMem(asm.R3, asm.RFP, scratchSlot, asm.DWord)},
	)
}

func countLoss() asm.Instructions {
	return label("lost", slices.Concat(
		asm.Instructions{asm.StoreImm(asm.RFP, scratchSlot, 0, asm.Word)},
		mapAndKey(lostMap, scratchSlot),
		asm.Instructions{
			asm.FnMapLookupElem.Call(),
			asm.JEq.Imm(asm.R0, 0, "done"),
			asm.Mov.Imm(asm.R1, 1),
			asm.StoreXAdd(asm.R0, asm.R1, asm.DWord),
		},
	))
}
