package mlx5ib

import (
	"bytes"
	"encoding/binary"
	"slices"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// These tests drive the adapter as a C program does, through what the Go driver
// never uses: polled doorbells, data in CQEs, 128-byte CQEs, CQE version 0 and
// windows of type 1.

var be = binary.BigEndian

const (
	opNOP, opWrite, opSend, opRead, opFetchAdd, opUMR = 0x00, 0x08, 0x0a, 0x10, 0x12, 0x25

	signaled, solicited = 0x08, 0x02
	channelFD           = 1
)

// loop is a queue pair that is connected to itself, with a region and a CQ.
type loop struct {
	*rig
	pd         uint32
	cq, qp, mr *call
	page       kernel.Mapping
	start      uint64
	key        uint32

	blocks, recvs uint16
	consumed      uint32
}

// newLoop lets a test change the calls that create the CQ and the queue pair.
func newLoop(r *rig, kind uint64, changeCQ, changeQP func(*rig, *call)) *loop {
	l := &loop{rig: r.start(), pd: r.newPD()}
	var err error
	l.page, err = r.file.Mmap(r.caller(), kernel.MapRequest{Offset: 0x900000, Length: memory.PageSize, Access: host.Writable})
	r.expect("mmap", err, ok)
	l.mr = r.must(r.registerIn(l.pd))
	l.start, l.key = core[abi.RegMR](l.mr).Start, value[abi.RegMRResp](l.mr, abi.AttrCoreOut).LKey
	for i := range 256 {
		r.at(l.start, 256)[i] = byte(i)
	}

	l.cq = r.createCQ()
	l.cq.add(refer(abi.AttrCreateCQCompChannel, uint64(r.must(r.createChannel()).reply())))
	changeCQ(r, l.cq)
	copy(r.at(private[mlx5abi.CreateCQ](l.cq).BufAddr, memory.PageSize), bytes.Repeat([]byte{0xf0}, memory.PageSize))
	l.qp = r.createQPIn(l.pd, r.must(l.cq).handle(), kind)
	changeQP(r, l.qp)
	r.must(l.qp)
	for state := uint8(abi.QPStateInit); state <= abi.QPStateRTS; state++ {
		r.must(step(l.qp, state))
	}
	return l
}

func plainLoop(t testing.TB) *loop { return newLoop(newRig(t), abi.QPTRC, both(), both()) }

func (l *loop) number() uint32 { return *value[uint32](l.qp, abi.AttrCreateQPRespQPNum) }

func (l *loop) data(offset, length int) []byte {
	return be.AppendUint64(be.AppendUint32(be.AppendUint32(nil, uint32(length)), l.key), l.start+uint64(offset))
}

func remote(address uint64, key uint32) []byte {
	return append(be.AppendUint32(be.AppendUint64(nil, address), key), 0, 0, 0, 0)
}

func (l *loop) wqe(opcode, flags byte, immediate uint32, segments ...[]byte) []byte {
	body := slices.Concat(segments...)
	wqe := be.AppendUint32(nil, uint32(l.blocks)<<8|uint32(opcode))
	wqe = be.AppendUint32(wqe, l.number()<<8|uint32(1+len(body)/16))
	return append(be.AppendUint32(append(wqe, 0, 0, 0, flags), immediate), body...)
}

// write puts a WQE into the ring and announces it in the record.
func (l *loop) write(wqe []byte) {
	qp := private[mlx5abi.CreateQP](l.qp)
	for block := range slices.Chunk(wqe, 64) {
		copy(l.at(qp.BufAddr+uint64(qp.RQWQECount)<<qp.RQWQEShift+uint64(l.blocks%ringEntries)*64, 64), block)
		l.blocks++
	}
	be.PutUint32(l.at(qp.DbAddr+4, 4), uint32(l.blocks))
}

// store writes to the UAR page, and has the adapter find that out for itself.
func (l *loop) store(offset int, head []byte) {
	copy(l.page.Pages[offset:], head[:8])
	if !l.page.Doorbells.Poll() || l.page.Doorbells.Poll() {
		l.t.Error("a store must be seen by exactly one poll")
	}
	l.settle()
}

func (l *loop) post(opcode, flags byte, segments ...[]byte) {
	wqe := l.wqe(opcode, flags, 0, segments...)
	l.write(wqe)
	l.store(0x800+0x100*int(l.blocks%4), wqe)
}

func (l *loop) recv(offset, length int) {
	qp := private[mlx5abi.CreateQP](l.qp)
	copy(l.at(qp.BufAddr+uint64(l.recvs%ringEntries)*16, 16), l.data(offset, length))
	l.recvs++
	be.PutUint32(l.at(qp.DbAddr, 4), uint32(l.recvs))
}

// poll returns the next entry, of which the CQE is the last 64 bytes, or nil.
func (l *loop) poll() (entry, cqe []byte) {
	cq := private[mlx5abi.CreateCQ](l.cq)
	entry = l.at(cq.BufAddr+uint64(l.consumed%ringEntries*cq.CQESize), int(cq.CQESize))
	if cqe = entry[len(entry)-64:]; cqe[63]>>4 == 0xf || uint32(cqe[63]&1) != l.consumed/ringEntries%2 {
		return nil, nil
	}
	l.consumed++
	be.PutUint32(l.at(cq.DbAddr, 4), l.consumed)
	return entry, cqe
}

// completes checks the syndrome of the next CQE, which is 0 for a success.
func (l *loop) completes(what string, syndrome byte) {
	l.t.Helper()
	_, cqe := l.poll()
	if cqe == nil || (cqe[63]>>4 >= 0xd) != (syndrome != 0) || syndrome != 0 && cqe[55] != syndrome {
		l.t.Fatalf("%s: CQE %x, want syndrome %#x; incidents: %+v", what, cqe, syndrome, l.incidents)
	}
}

func (l *loop) arm(events, flags uint32) {
	request := be.AppendUint32(nil, events%4<<28|flags|l.consumed)
	copy(l.at(private[mlx5abi.CreateCQ](l.cq).DbAddr+4, 4), request)
	l.store(0x20, be.AppendUint32(request, *value[uint32](l.cq, abi.AttrUHWOut)))
}

func (l *loop) notified(what string, want bool) {
	l.t.Helper()
	if e, err := l.event(channelFD, 8); (err == nil) != want || want && e.Element != cqCookie {
		l.t.Fatalf("%s: event %+v, %v", what, e, err)
	}
}

func TestWorkWaitsForItsDoorbell(t *testing.T) {
	l := plainLoop(t)
	for range 3 * ringEntries { // both rings and the PSNs wrap
		wqe := l.wqe(opWrite, signaled, 0, remote(l.start+1024, l.key), l.data(0, 300), l.data(0, 1), l.data(1, 1), l.data(2, 1))
		l.write(wqe)
		l.settle()
		if _, cqe := l.poll(); cqe != nil || l.page.Doorbells.Poll() {
			t.Fatal("the adapter worked with no doorbell")
		}
		l.store(0x900, []byte("anything"))
		l.completes("write", 0)
	}
	if !bytes.Equal(l.at(l.start+1024, 303), slices.Concat(l.at(l.start, 300), []byte{0, 1, 2})) {
		t.Error("the write placed the wrong bytes")
	}
}

func TestShortMessagesArriveInTheCQE(t *testing.T) {
	for _, tc := range []struct {
		entrySize uint32
		length    int
		flag      byte
		offset    int
	}{{64, 32, 4, 0}, {64, 33, 0, 0}, {128, 32, 4, 64}, {128, 64, 8, 0}, {128, 65, 0, 0}} {
		l := newLoop(newRig(t), abi.QPTRC, inDriver(func(q *mlx5abi.CreateCQ) { q.CQESize = tc.entrySize }),
			with(pass[uint32](abi.AttrCreateQPFlags, abi.QPCreateSQSigAll)))
		l.recv(1024, 100)
		l.post(opSend, 0, l.data(1, tc.length))
		l.post(opRead, signaled, remote(l.start+1, l.key), l.data(2048, tc.length))
		for _, buffer := range []uint64{1024, 2048} {
			entry, cqe := l.poll()
			got := l.at(l.start+buffer, tc.length)
			if tc.flag != 0 && got[0] == 0 {
				got = entry[tc.offset:][:tc.length]
			}
			if cqe[63]&0xc != tc.flag || !bytes.Equal(got, l.at(l.start+1, tc.length)) || int(be.Uint32(cqe[44:])) != tc.length {
				t.Errorf("%d bytes with entries of %d: %x", tc.length, tc.entrySize, entry)
			}
		}
	}
}

func TestCQEVersions(t *testing.T) {
	for version, want := range []uint32{0, 7} {
		r := newRig(t)
		r.cqeVersion = uint8(version)
		l := newLoop(r, abi.QPTUC, both(), both())
		l.post(opNOP, signaled)
		if _, cqe := l.poll(); be.Uint32(cqe[32:]) != want || be.Uint32(cqe[56:]) != l.number() {
			t.Errorf("version %d: %x", version, cqe)
		}
	}
}

func TestArming(t *testing.T) {
	const solicitedOnly = 1 << 24
	l := plainLoop(t)
	l.store(0x20, []byte("other CQ"))
	l.post(opNOP, signaled)
	l.notified("never armed", false)
	l.arm(0, 0)
	l.notified("armed with a new CQE waiting", true)
	l.arm(1, 0)
	l.notified("armed with an announced CQE waiting", false)
	l.post(opNOP, signaled)
	l.notified("a CQE after arming", true)
	l.arm(1, 0)
	l.post(opNOP, signaled)
	l.notified("armed with a stale count", false)

	l.arm(2, solicitedOnly)
	l.recv(1024, 8)
	l.recv(1024, 8)
	l.post(opSend, 0)
	l.notified("unsolicited", false)
	l.post(opSend, solicited)
	if !l.fds[channelFD].Readiness().Readable() {
		t.Error("a solicited message raised no event")
	}
	l.must(destroyQP(l.qp.handle()))
	if got := value[abi.DestroyCQResp](l.must(destroyCQ(l.cq.handle())), abi.AttrDestroyCQResp); got.CompEventsReported != 2 {
		t.Errorf("%d events were reported as read, want 2", got.CompEventsReported)
	}
	l.notified("after the CQ was destroyed", false)
}

func TestMalformedWQEs(t *testing.T) {
	const lengthError, operationError = 0x01, 0x02
	for name, tc := range map[string]struct {
		kind     uint64
		spoil    func(*loop, []byte) []byte
		syndrome byte
	}{
		"opcode":          {abi.QPTRC, func(_ *loop, w []byte) []byte { w[3] = 0x7f; return w }, operationError},
		"index":           {abi.QPTRC, func(_ *loop, w []byte) []byte { w[2]++; return w }, operationError},
		"QP number":       {abi.QPTRC, func(_ *loop, w []byte) []byte { w[6]++; return w }, operationError},
		"no size":         {abi.QPTRC, func(_ *loop, w []byte) []byte { w[7] = 0; return w }, operationError},
		"past the record": {abi.QPTRC, func(_ *loop, w []byte) []byte { w[7] = 5; return w }, operationError},
		"inline length":   {abi.QPTRC, func(_ *loop, w []byte) []byte { be.PutUint32(w[32:], 1<<31|13); return w }, operationError},
		"read on UC":      {abi.QPTUC, func(_ *loop, w []byte) []byte { w[3] = opRead; return w }, operationError},
		"short address":   {abi.QPTUD, func(_ *loop, w []byte) []byte { w[3], w[24] = opSend, 0x80; return w }, operationError},
		"short UMR":       {abi.QPTRC, func(_ *loop, w []byte) []byte { w[3] = opUMR; return w }, operationError},
		"atomic of 4 bytes": {abi.QPTRC, func(l *loop, _ []byte) []byte {
			return l.wqe(opFetchAdd, 0, 0, remote(l.start, l.key), make([]byte, 16), l.data(8, 4))
		}, lengthError},
	} {
		l := newLoop(newRig(t), tc.kind, both(), both())
		wqe := tc.spoil(l, l.wqe(opWrite, 0, 0, remote(l.start, l.key), l.data(8, 8)))
		l.write(wqe)
		l.store(0x800, wqe)
		l.completes(name, tc.syndrome)
		if l.incidents[0].Cause != incident.MalformedWQE {
			t.Errorf("%s: reported as %+v", name, l.incidents)
		}
		l.post(opNOP, 0)
		l.completes("after "+name, 0x05)
	}
}

func TestWrongDoorbellValuesAreReported(t *testing.T) {
	for field, ring := range map[string]func(l *loop, head [8]byte){
		"":                 func(l *loop, head [8]byte) { l.page.Doorbells.Rung(0x900, 64, head) },
		"offset":           func(l *loop, head [8]byte) { l.page.Doorbells.Rung(0x808, 8, head) },
		"BlueFlame length": func(l *loop, head [8]byte) { l.page.Doorbells.Rung(0x800, 128, head) },
		"WQE index":        func(l *loop, head [8]byte) { head[2]++; l.page.Doorbells.Rung(0x800, 8, head) },
		"QP number":        func(l *loop, head [8]byte) { head[6]++; l.page.Doorbells.Rung(0x800, 8, head) },
		"CQ number":        func(l *loop, head [8]byte) { l.page.Doorbells.Rung(0x20, 8, head) },
	} {
		l := plainLoop(t)
		wqe := l.wqe(opNOP, signaled, 0)
		l.write(wqe)
		ring(l, [8]byte(wqe))
		if got := append(l.incidents, incident.Incident{})[0]; got.Field != field {
			t.Errorf("a wrong %q was reported as %+v", field, got)
		}
	}
}

// bind posts libmlx5's WQE for a window of type 1, and returns the new key.
func (l *loop) bind(key uint32, offset, length int) uint32 {
	next := key&^0xff | (key+1)&0xff
	control, context := make([]byte, 48), make([]byte, 64)
	control[0], control[5] = 0x90, 4
	be.PutUint64(control[8:], 1<<29|0xf<<18|1<<13|1<<6|1)
	context[2] = 1 << 5 // remote write
	be.PutUint32(context[4:], 0xffffff00|next&0xff)
	be.PutUint64(context[16:], l.start+uint64(offset))
	be.PutUint64(context[24:], uint64(length))
	wqe := l.wqe(opUMR, signaled, key, control, context, l.data(offset, length), make([]byte, 48))
	l.write(wqe)
	l.store(0x800, wqe)
	return next
}

func TestWindowOfType1(t *testing.T) {
	// The queue pair is its own responder, which fails first and flushes the request.
	const bindError, refused = 0x06, 0x05
	for want, misuse := range map[incident.Cause]func(l *loop, key uint32){
		incident.StaleKey: func(l *loop, key uint32) {
			l.bind(key, 1024, 16)
			l.completes("a second bind", 0)
			l.post(opWrite, 0, remote(l.start+1024, key), l.data(0, 8))
			l.completes("the old key", refused)
		},
		incident.MissingRight: func(l *loop, key uint32) {
			l.post(opRead, 0, remote(l.start+1024, key), l.data(0, 8))
			l.completes("read", refused)
		},
		incident.OutOfRange: func(l *loop, key uint32) {
			key = l.bind(key, 4090, 16)
			l.completes("a bind past the region", 0)
			l.post(opWrite, 0, remote(l.start+4090, key), l.data(0, 8))
			l.completes("a write past the region", refused)
		},
		incident.NotAWindow: func(l *loop, _ uint32) {
			l.bind(l.key, 0, 16)
			l.completes("a bind of a region", bindError)
		},
	} {
		l := plainLoop(t)
		window := l.allocMW()
		core[abi.AllocMW](window).PDHandle = l.pd
		key := l.bind(value[abi.AllocMWResp](l.must(window), abi.AttrCoreOut).RKey, 1024, 16)
		l.completes("bind", 0)
		l.post(opWrite, signaled, remote(l.start+1032, key), l.data(1, 8))
		l.completes("write", 0)
		if misuse(l, key); l.incidents[0].Cause != want || !bytes.Equal(l.at(l.start+1032, 8), l.at(l.start+1, 8)) {
			t.Errorf("reported %+v, want that %v; or the write was lost", l.incidents, want)
		}
	}
}

func TestReregisteredRegionMoves(t *testing.T) {
	l := plainLoop(t)
	move := l.reregister()
	request := core[abi.ReregMR](move)
	request.MRHandle, request.Flags, request.HCAVA = l.mr.reply(), abi.ReregMRChangeTranslation, l.start
	copy(l.at(request.Start, 5), "moved")
	l.must(move)
	l.post(opWrite, signaled, remote(l.start+8, l.key), l.data(0, 5))
	if l.completes("write", 0); string(l.at(request.Start+8, 5)) != "moved" || l.at(l.start+8, 1)[0] != 8 {
		t.Error("the key still leads to the old pages")
	}
}

func TestFailedQPStaysSoUntilTheKernelLooks(t *testing.T) {
	l := newLoop(newRig(t), abi.QPTUC, both(), both())
	l.post(opRead, 0)
	l.completes("read on UC", 0x02)
	resume := step(l.qp, abi.QPStateRTS)
	core[abi.ModifyQP](resume).AttrMask = abi.QPAttrState
	l.expect("RTS, believed to be from RTS", l.do(resume), syscall.EINVAL)
	query := l.must(invoke[abi.QueryQP, abi.QueryQPResp](abi.CmdQueryQP, abi.QueryQP{QPHandle: uint32(l.qp.handle())}))
	if state := value[abi.QueryQPResp](query, abi.AttrCoreOut).QPState; state != abi.QPStateSQE {
		t.Errorf("state is %d, want SQE", state)
	}
	l.must(resume)
	l.recv(1024, 8)
	l.post(opSend, 0, l.data(0, 8))
	l.completes("a send after SQE", 0)
}

func TestReceivesPostedAfterAnErrorAreFlushed(t *testing.T) {
	l := plainLoop(t)
	l.must(step(l.qp, abi.QPStateErr))
	l.recv(0, 8)
	l.adapter.PollFlushing()
	l.completes("receive", 0x05)
	if l.must(step(l.qp, abi.QPStateReset)); l.adapter.Flushing() {
		t.Error("the adapter still watches a queue pair that was reset")
	}
}

func TestResizeNeedsRoomForWhatIsQueued(t *testing.T) {
	l := plainLoop(t)
	for range 4 {
		l.post(opNOP, signaled)
	}
	shrink := l.resize(l.cq.handle())
	core[abi.ResizeCQ](shrink).CQE = 3
	l.expect("four completions in a ring for three", l.do(shrink), syscall.EINVAL)
	l.poll()
	l.must(shrink)
	for range 3 {
		l.poll()
	}
	if _, cqe := l.poll(); cqe[63]>>4 != 5 {
		t.Errorf("the old ring ends with %x", cqe)
	}
}

func TestResetClearsNeitherRecordNorCQEs(t *testing.T) {
	l := plainLoop(t)
	l.recv(0, 8)
	l.post(opNOP, signaled)
	l.must(step(l.qp, abi.QPStateReset))
	if record := l.at(private[mlx5abi.CreateQP](l.qp).DbAddr, 8); be.Uint64(record) != 1<<32|1 {
		t.Errorf("the record is %x", record)
	}
	l.completes("the request from before the reset", 0)
}

func TestCompletionChannelReads(t *testing.T) {
	l := plainLoop(t)
	_, err := l.event(channelFD, 8)
	l.expect("no event", err, syscall.EAGAIN)
	l.post(opNOP, signaled)
	l.arm(0, 0)
	_, err = l.event(channelFD, 7)
	l.expect("short buffer", err, invalid)
	l.notified("after a short read", true)
}
