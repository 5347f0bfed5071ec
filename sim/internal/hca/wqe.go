package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// reach orders the services by how much they can do.
type reach uint8

const (
	anyService reach = iota + 1
	connected
	reliable
)

func reachOf(s transport.Service) reach {
	switch s {
	case transport.RC, transport.XRC:
		return reliable
	case transport.UC:
		return connected
	}
	return anyService
}

var opcodes = [256]struct {
	needs     reach // zero if there is no such opcode
	operation transport.Operation
	extra     transport.Extra
	header    int // bytes between the control segment and the data
}{
	opNOP:            {anyService, transport.Local, 0, 0},
	opUMR:            {connected, transport.Local, 0, 0},
	opSend:           {anyService, transport.Send, 0, 0},
	opSendImmediate:  {anyService, transport.Send, transport.Immediate, 0},
	opSendInvalidate: {reliable, transport.Send, transport.Invalidate, 0},
	opWrite:          {connected, transport.Write, 0, SegmentSize},
	opWriteImmediate: {connected, transport.Write, transport.Immediate, SegmentSize},
	opRead:           {reliable, transport.Read, 0, SegmentSize},
	opCompareSwap:    {reliable, transport.CompareSwap, 0, 2 * SegmentSize},
	opFetchAdd:       {reliable, transport.FetchAdd, 0, 2 * SegmentSize},
}

// HasRequest implements [transport.Card].
func (q *QP) HasRequest() bool { return q.send.posted != q.send.fetched }

// NextRequest implements [transport.Card].
func (q *QP) NextRequest(r *transport.Request) {
	posted := q.send.posted - q.send.fetched
	r.Index = q.send.fetched
	wqe, blocks, err := q.readWQE(r.Index, posted)
	size := control(wqe).size()
	q.send.fetched += min(blocks, posted)

	r.Opcode = wqe[ctrlOpcode]
	q.adapter.emit(RingEvent{SendWQERead, q.Service, uint32(q.Number), uint32(r.Index), wqe})
	switch {
	case err != nil:
		q.send.fetched = q.send.posted
		q.Report(incident.Incident{Cause: incident.MemoryGone, QPN: q.Number, Field: "send ring"})
		r.Status = transport.LocalOperation
	case q.State() != transport.RTS: // it is only flushed
	case size == 0 || blocks > posted:
		q.malformed(r, "size", uint64(size), uint64(posted)*BlockSize)
	default:
		q.parse(r, wqe)
	}
}

// readWQE copies out a WQE, which may wrap round the ring, but no more blocks
// than are posted. It returns at least a control segment, and the blocks that this claims.
func (q *QP) readWQE(index, posted uint16) (wqe []byte, blocks uint16, err error) {
	wqe = q.adapter.wqe[:]
	err = q.readBlock(wqe, index, 0)
	size := max(control(wqe).size(), SegmentSize)
	blocks = blocksFor(size)
	for i := uint16(1); i < min(blocks, posted) && err == nil; i++ {
		err = q.readBlock(wqe, index, i)
	}
	return wqe[:size], blocks, err
}

func (q *QP) readBlock(wqe []byte, index, n uint16) error {
	slot := uint64(index+n) & uint64(q.config.SendBlocks-1)
	return q.config.Recv.Memory.Read(q.send.offset+slot*BlockSize, wqe[int(n)*BlockSize:][:BlockSize])
}

// headerSize returns the bytes between a WQE's control segment and its data.
func (q *QP) headerSize(wqe []byte) int {
	op := &opcodes[wqe[ctrlOpcode]]
	switch {
	case q.Service == transport.XRC && op.operation != transport.Local:
		return SegmentSize + op.header
	case q.Service != transport.UD || op.operation != transport.Send:
		return op.header
	case len(wqe) > SegmentSize && be.Uint32(wqe[SegmentSize+avQPN:])&avExtended == 0:
		return compactAVSize
	}
	return avSize
}

func (q *QP) malformed(r *transport.Request, field string, got, want uint64) {
	q.Report(incident.Incident{Cause: incident.MalformedWQE, QPN: q.Number, Field: field, Got: got, Want: want})
	r.Status = transport.LocalOperation
}

func (q *QP) parse(r *transport.Request, wqe []byte) {
	op, flags := &opcodes[r.Opcode], wqe[ctrlFlags]
	r.Signaled, r.Solicited, r.Fenced = flags&flagCompletion != 0, flags&flagSolicited != 0, flags&flagsFence != 0
	header := q.headerSize(wqe)
	switch index, qpn := control(wqe).index(), control(wqe).qpn(); {
	case index != r.Index:
		q.malformed(r, "index", uint64(index), uint64(r.Index))
	case qpn != q.Number:
		q.malformed(r, "QP number", uint64(qpn), uint64(q.Number))
	case op.needs == 0 || op.needs > reachOf(q.Service):
		q.malformed(r, "opcode", uint64(r.Opcode), 0)
	case (r.Opcode == opCompareSwap || r.Opcode == opFetchAdd) && q.adapter.Profile.NoAtomics:
		q.malformed(r, "opcode", uint64(r.Opcode), 0)
	case len(wqe) < SegmentSize+header:
		q.malformed(r, "size", uint64(len(wqe)), uint64(SegmentSize+header))
	case r.Opcode == opUMR:
		q.parseUMR(r, wqe)
	case r.Opcode != opNOP:
		r.Operation, r.Extra, r.ExtraValue = op.operation, op.extra, be.Uint32(wqe[ctrlImmediate:])
		q.parseHeader(r, wqe[SegmentSize:][:header])
		q.parseData(r, wqe[SegmentSize+header:])
	}
}

func (q *QP) parseHeader(r *transport.Request, header []byte) {
	if q.Service == transport.XRC {
		r.SRQ, header = be.Uint32(header[xrcSRQ:])&xrcSRQMask, header[SegmentSize:]
	}
	switch {
	case q.Service == transport.UD:
		q.parseAddress(r, header)
	case r.Operation != transport.Send:
		r.Remote = transport.Segment{Address: be.Uint64(header[remoteAddress:]), Key: be.Uint32(header[remoteKey:])}
		if len(header) > SegmentSize {
			r.SwapAdd, r.Compare = be.Uint64(header[atomicSwapAdd:]), be.Uint64(header[atomicCompare:])
		}
	}
}

// parseAddress reads an address vector. A compact one ends before the MAC
// address and the GRH, so it cannot serve on Ethernet.
func (q *QP) parseAddress(r *transport.Request, header []byte) {
	var av [avSize]byte
	copy(av[:], header)
	destination, global := be.Uint32(av[avQPN:]), be.Uint32(av[avGlobal:])
	if len(header) == compactAVSize && q.port.LinkLayer() == ib.Ethernet {
		q.malformed(r, "address vector", uint64(destination), uint64(destination|avExtended))
	}
	r.DestQPN, r.QKey = ib.QPN(destination&avQPNMask), ib.QKey(be.Uint32(av[avQKey:]))
	r.Path = transport.Path{
		SGIDIndex: uint8(global >> avGIDIndexShift), FlowLabel: global & avFlowLabelMask, DGID: ib.GID(av[avGID:]),
		HopLimit: av[avHopLimit], TrafficClass: av[avTrafficClass], Rate: staticRates[av[avRateAndSL]>>avRateShift],
	}
	if p := &r.Path; q.port.LinkLayer() == ib.Ethernet {
		p.Global, p.SL = true, ib.SL(av[avRateAndSL]>>avPriorityShift)&ethernet.MaxPriority
		p.DMAC, p.UDPPort = wire.MAC(av[avMAC:]), be.Uint16(av[avLID:])
	} else {
		p.Global, p.SL = global&avHasGRH != 0, ib.SL(av[avRateAndSL])&ib.MaxSL
		p.DLID, p.SourceBits = ib.LID(be.Uint16(av[avLID:])), av[avSourceBits]&avSourceBitsMask
	}
}

// parseData reads the data segments. Those of a send or write may hold their
// bytes inline, before any that point to memory.
func (q *QP) parseData(r *transport.Request, data []byte) {
	const atomicSize = 8
	awaitsData := r.Operation >= transport.Read
	for len(data) > 0 {
		length, size := inlineSegment(data)
		switch {
		case size == 0:
			s := parseBuffer(data)
			r.Segments, r.Length = append(r.Segments, s), r.Length+uint64(s.Length)
			data = data[SegmentSize:]
		case awaitsData || len(r.Segments) > 0 || size > len(data):
			q.malformed(r, "inline segment", uint64(length), uint64(len(data)-inlineHeader))
			return
		default:
			r.Data, r.Length = append(r.Data, data[inlineHeader:][:length]...), r.Length+uint64(length)
			data = data[size:]
		}
	}
	if r.Operation > transport.Read && r.Length != atomicSize {
		q.Report(incident.Incident{Cause: incident.MalformedWQE, QPN: q.Number, Field: "atomic length", Got: r.Length, Want: atomicSize})
		r.Status = transport.LocalLength
	}
	r.ResponseInline = awaitsData && r.Signaled && r.Length > 0 && r.Length <= uint64(q.responseInlineLimit)
}
