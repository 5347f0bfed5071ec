package mlx5ib

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

// A fuzzer's bytes go into the last pages of the arena.
const (
	inputSize    = 4 * memory.PageSize
	inputAddress = arenaBase + 256<<10 - inputSize
)

// furnished returns a program that has one of everything, and calls that it could make next.
func furnished(t testing.TB) (*loop, []*call) {
	l := plainLoop(t)
	r := l.rig
	srq, cq := r.must(r.createSRQ()), r.must(r.createCQ())
	return l, []*call{
		r.getContext(), r.allocUAR(), r.allocAsync(), r.queryDevice(), r.queryPort(), r.queryGID(), r.queryGIDs(),
		r.allocPD(), r.register(), r.reregister(), r.allocMW(), r.createAH(), r.createChannel(),
		r.createCQ(), r.resize(l.cq.handle()), r.createSRQ(), r.modifySRQ(), r.createQPIn(l.pd, l.cq.handle(), abi.QPTUD), r.attach(),
		stepTo(abi.QPTUD, abi.QPStateInit)(r), stepTo(abi.QPTUC, abi.QPStateRTR)(r), stepTo(abi.QPTRC, abi.QPStateRTS)(r),
		step(l.qp, abi.QPStateErr), step(l.qp, abi.QPStateReset),
		invoke[abi.QueryQP, abi.QueryQPResp](abi.CmdQueryQP, abi.QueryQP{QPHandle: uint32(l.qp.handle())}),
		invoke[uint32, noResponse](abi.CmdDeregMR, l.mr.reply()),
		destroyQP(l.qp.handle()), destroyCQ(cq.handle()), destroySRQ(srq.handle()), destroyPD(uint64(r.newPD())),
	}
}

// asIoctl returns a call's header, attributes and buffers, laid out for inputAddress.
func (r *rig) asIoctl(c *call) []byte {
	r.used = inputAddress - arenaBase + 24 + 16*len(c.attrs)
	address, length := r.encode(c)
	return slices.Concat(r.at(address, length), r.at(inputAddress, int(address-inputAddress))[length:])
}

// asWrite returns what write(2) takes in place of an INVOKE_WRITE, or nil for another method.
func asWrite(c *call) []byte {
	if c.header.ObjectID != abi.ObjectDevice || c.header.MethodID != abi.MethodInvokeWrite {
		return nil
	}
	part := map[uint16][]byte{}
	for _, a := range c.attrs {
		part[a.AttrID] = a.bytes
	}
	const response = inputAddress + inputSize/2
	words := func(size int, ids ...uint16) (n uint16) {
		for _, id := range ids {
			n += uint16(len(part[id]) / size)
		}
		return n
	}
	header, body := abi.CmdHdr{Command: *value[uint32](c, abi.AttrWriteCmd)}, slices.Concat(part[abi.AttrCoreIn], part[abi.AttrUHWIn])
	if header.Command&abi.CmdFlagExtended != 0 {
		header.InWords, header.OutWords = words(8, abi.AttrCoreIn), words(8, abi.AttrCoreOut)
		second := abi.ExCmdHdr{Response: response, ProviderInWords: words(8, abi.AttrUHWIn), ProviderOutWords: words(8, abi.AttrUHWOut)}
		return slices.Concat(abi.Bytes(&header), abi.Bytes(&second), body)
	}
	header.InWords, header.OutWords = uint16(2+len(body)/4), words(4, abi.AttrCoreOut, abi.AttrUHWOut)
	if header.OutWords > 0 {
		copy(body, abi.Bytes(new(uint64(response))))
	}
	return slices.Concat(abi.Bytes(&header), body)
}

func (r *rig) ioctlBytes(input []byte) error {
	copy(r.at(inputAddress, inputSize), input)
	return r.file.Ioctl(r.caller(), abi.VerbsIoctl, inputAddress)
}

func (r *rig) writeBytes(input []byte) error {
	_, err := r.file.Write(r.caller(), inputAddress, copy(r.at(inputAddress, inputSize), input))
	return err
}

// runBriefly lets the adapter work, and reports whether it came to an end.
func (r *rig) runBriefly() bool {
	events := 0
	r.clock.Settle(func() bool { events++; return events > 100_000 })
	return events <= 100_000
}

// fuzzEntry makes two calls while a message is on its way. A refusal must be a
// bare errno and create nothing, and closing the file must free everything.
func fuzzEntry(f *testing.F, encode func(*rig, *call) []byte, enter func(*rig, []byte) error) {
	l, calls := furnished(f)
	var last []byte
	for i, c := range calls {
		seed := encode(l.rig, c)
		if seed == nil {
			continue
		}
		if fresh, _ := furnished(f); i > 0 { // the first asks for a second context
			fresh.expect("a seed", enter(fresh.rig, seed), ok)
		}
		f.Add(seed, last)
		last = seed
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		l, _ := furnished(t)
		l.recv(1024, 600)
		wqe := l.wqe(opSend, signaled, 0, l.data(0, 600))
		l.write(wqe)
		l.page.Doorbells.Rung(0x800, 8, [8]byte(wqe))
		for _, input := range [][]byte{first, second} {
			pinned, objects := l.process.Pinned(), l.kernel.Devices[0].Resources()
			err := enter(l.rig, input)
			if err == nil {
				continue
			}
			if _, bare := err.(syscall.Errno); !bare { //nolint:errorlint // the kernel must not wrap it
				t.Errorf("%v is no bare errno", err)
			}
			for kind, n := range l.kernel.Devices[0].Resources() {
				if n > objects[kind] {
					t.Errorf("a call that failed with %v made a %s", err, kind)
				}
			}
			// As on Linux, a resize or a move stands even if its response cannot be written.
			if l.process.Pinned() > pinned && !errors.Is(err, syscall.EFAULT) {
				t.Errorf("a call that failed with %v pinned %d bytes", err, l.process.Pinned()-pinned)
			}
		}
		l.runBriefly()
		l.release()
		if !l.runBriefly() {
			t.Error("the adapter goes on working for a closed file")
		}
	})
}

func FuzzIoctl(f *testing.F) { fuzzEntry(f, (*rig).asIoctl, (*rig).ioctlBytes) }

func FuzzWrite(f *testing.F) {
	fuzzEntry(f, func(_ *rig, c *call) []byte { return asWrite(c) }, (*rig).writeBytes)
}

// windowed returns a loop that also has a memory window, and the window's key.
func windowed(t testing.TB, kind uint8) (*loop, uint32) {
	l := newLoop(newRig(t), []uint64{abi.QPTRC, abi.QPTUC, abi.QPTUD}[kind%3], both(), both())
	window := l.allocMW()
	core[abi.AllocMW](window).PDHandle, core[abi.AllocMW](window).MWType = l.pd, abi.MWType2
	return l, value[abi.AllocMWResp](l.must(window), abi.AttrCoreOut).RKey
}

func (l *loop) sendRing() []byte {
	qp := private[mlx5abi.CreateQP](l.qp)
	return l.at(qp.BufAddr+uint64(qp.RQWQECount)<<qp.RQWQEShift, ringEntries*64)
}

func addWQESeeds(f *testing.F) {
	const opSendInvalidate, opWriteImmediate, opSendImmediate, opCompareSwap = 0x01, 0x09, 0x0b, 0x11
	inline := []byte("\x80\x00\x00\x0ctwelve bytes")
	for kind, seeds := range [][]func(l *loop, window uint32){{
		func(l *loop, _ uint32) {
			l.post(opRead, signaled, remote(l.start, l.key), l.data(2048, 600))
			l.post(opFetchAdd, signaled, remote(l.start, l.key), make([]byte, 16), l.data(8, 8))
			l.post(opCompareSwap, signaled|0x80, remote(l.start, l.key), make([]byte, 16), l.data(8, 8))
		},
		func(l *loop, window uint32) {
			key := l.bind(window, 1024, 512)
			l.post(opWrite, signaled, remote(l.start+1024, key), l.data(0, 300))
			wqe := l.wqe(opSendInvalidate, signaled, key, inline)
			l.write(wqe)
			l.store(0x800, wqe)
		},
	}, {
		func(l *loop, _ uint32) {
			l.post(opSendImmediate, signaled, l.data(0, 300), l.data(7, 300))
			l.post(opWriteImmediate, signaled, remote(l.start+3000, l.key), inline)
		},
	}, {
		func(l *loop, _ uint32) {
			address := make([]byte, 48)
			be.PutUint32(address, 1)
			be.PutUint32(address[8:], 1<<31|l.number())
			be.PutUint16(address[14:], testLID)
			l.post(opSend, signaled, address, l.data(0, 100))
		},
	}} {
		for _, seed := range seeds {
			l, window := windowed(f, uint8(kind))
			l.recv(1024, 1024)
			l.recv(2048, 1024)
			seed(l, window)
			l.completes("a seed", 0)
			if len(l.incidents) > 0 {
				f.Fatalf("a seed fails: %+v", l.incidents)
			}
			f.Add(uint8(kind), l.sendRing()[:64*l.blocks], slices.Concat(l.data(1024, 1024), l.data(2048, 1024)))
		}
	}
}

// FuzzWQE has the adapter execute any send and receive rings. It must finish,
// and write nowhere but in the region and the CQ.
func FuzzWQE(f *testing.F) {
	addWQESeeds(f)
	f.Fuzz(func(t *testing.T, kind uint8, sends, receives []byte) {
		l, _ := windowed(t, kind)
		qp := private[mlx5abi.CreateQP](l.qp)
		be.PutUint32(l.at(qp.DbAddr, 4), uint32(copy(l.at(qp.BufAddr, ringEntries*16), receives)/16))
		l.write(sends[:min(len(sends), ringEntries*64)])
		before := slices.Clone(l.arena)
		l.page.Pages[0x800] = 1
		if l.page.Doorbells.Poll(); !l.runBriefly() {
			t.Fatal("the adapter never finishes")
		}
		cq := private[mlx5abi.CreateCQ](l.cq).BufAddr
		copy(before[cq-arenaBase:], l.at(cq, ringEntries*64))
		copy(before[l.start-arenaBase:], l.at(l.start, memory.PageSize))
		if !bytes.Equal(before, l.arena) {
			t.Error("the adapter wrote outside the region and the CQ")
		}
		l.release()
	})
}
