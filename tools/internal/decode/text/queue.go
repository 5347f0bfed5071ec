package text

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

const (
	blockSize   = len(mlx.CQE{}) // WQEs begin on multiples of it, too
	segmentSize = 16

	// fewEntries is the most that are all shown. More are a dump of a whole
	// queue, where only those that failed matter.
	fewEntries = 8
	// remembered is how many WQEs and CQEs wait to be paired.
	remembered = 1 << 16
)

// request names a work request, as both its WQE and its CQE do.
type request struct {
	host  string
	qpn   uint32
	index uint16
}

type sighting struct {
	line    int
	summary string
	failed  bool
}

// queues pairs the WQEs and CQEs of a text, whichever comes first.
type queues struct{ wqes, cqes map[request]sighting }

func remember(all *map[request]sighting, r request, seen sighting) {
	if *all == nil || len(*all) >= remembered {
		*all = map[request]sighting{}
	}
	(*all)[r] = seen
}

func isZero(b []byte) bool { return len(bytes.TrimLeft(b, "\x00")) == 0 }

func sections(entry []byte, segments []mlx.Segment) []record.Section {
	var all []record.Section
	for _, segment := range segments {
		s := record.Section{Name: segment.Name}
		for _, f := range segment.Fields {
			s.Fields = append(s.Fields, record.NewField(entry, f.Name, f.Offset, f.Bits, f.Text))
		}
		all = append(all, s)
	}
	return all
}

func looksLikeCQE(b []byte) bool {
	if len(b) == 0 || len(b)%blockSize != 0 {
		return false
	}
	c := (*mlx.CQE)(b[len(b)-blockSize:])
	return hasZeros(b) && (c.Opcode() == mlx.CQEInvalid || c.QPN() != 0 && (c.Failed() || c.Opcode() <= mlx.CQERecvInv))
}

// hasZeros tells a queue's entries from hashes, keys and tables of numbers.
func hasZeros(b []byte) bool { return bytes.Contains(b, make([]byte, 4)) }

func cqeRecord(c *mlx.CQE, line int) record.Record {
	r := record.Record{Kind: record.CQE, Line: line, QPN: c.QPN(), Raw: c[:], Summary: c.String(), Sections: sections(c[:], c.Segments())}
	if c.Failed() {
		r.Failure = record.Explain(c.Syndrome().Status())
		r.Failure.Syndrome, r.Failure.Vendor = new(uint8(c.Syndrome())), new(uint32(c.Vendor()))
	}
	return r
}

// decodeLastRows saves what it can of libmlx5's dumps when processes wrote them at
// once, with no labels. All that matters in an error CQE is in its last row.
func decodeLastRows(dump hexdump.Dump) (records []record.Record) {
	const lastRow = blockSize - segmentSize
	if len(dump.Bytes)%segmentSize != 0 {
		return nil
	}
	for row := range slices.Chunk(dump.Bytes, segmentSize) {
		var c mlx.CQE
		copy(c[lastRow:], row)
		if !c.Failed() || c.QPN() == 0 || c.Syndrome().Status() == mlx.GeneralError {
			continue
		}
		r := cqeRecord(&c, dump.Line)
		r.Sections[0].Fields = slices.DeleteFunc(r.Sections[0].Fields, func(f record.Field) bool { return f.Offset < lastRow })
		r.Assumed = []string{"that rows are missing or belong to other dumps, so only the CQE's last row is read"}
		records = append(records, r)
	}
	return records
}

func (s *stream) decodeCQEs(dump hexdump.Dump) ([]record.Record, error) {
	if part := len(dump.Bytes) % blockSize; part != 0 {
		return nil, hexdump.Refuse(dump.LastLine, "the dump ends inside a CQE, after %d of its %d bytes", part, blockSize)
	}
	// The first half of a 128-byte CQE is padding, and a ring has unused entries.
	entries := slices.Collect(slices.Chunk(dump.Bytes, blockSize))
	used := slices.DeleteFunc(slices.Clone(entries), func(b []byte) bool { return isZero(b) || (*mlx.CQE)(b).Opcode() == mlx.CQEInvalid })
	if len(used) == 0 {
		used = entries[len(entries)-1:]
	}

	var records []record.Record
	for _, entry := range used {
		c := (*mlx.CQE)(entry)
		r := cqeRecord(c, dump.Line)
		if id := (request{s.source.Host, c.QPN(), c.Counter()}); c.IsSend() {
			remember(&s.queues.cqes, id, sighting{dump.Line, r.Summary, c.Failed() && c.Syndrome().Status() != mlx.Flushed})
			if wqe, ok := s.queues.wqes[id]; ok {
				r.WQELine = wqe.line
				r.Notes = append(r.Notes, fmt.Sprintf("It ends the WQE at line %d: %s", wqe.line, wqe.summary))
			}
		}
		records = append(records, r)
	}
	return s.notable(records, func(r record.Record) bool { return r.Failure != nil && r.Failure.Status != uint8(mlx.Flushed) }), nil
}

// notable thins the entries of a whole queue to those that matter, or the first.
func (s *stream) notable(records []record.Record, matters func(record.Record) bool) []record.Record {
	if s.Verbose || len(records) <= fewEntries {
		return records
	}
	all, first := len(records), records[0]
	records = slices.DeleteFunc(records, func(r record.Record) bool { return !matters(r) })
	if len(records) == 0 {
		records = []record.Record{first}
	}
	records[0].Notes = append(records[0].Notes, fmt.Sprintf("Showing %d of this dump's %d entries; -v shows all.", len(records), all))
	return records
}

func looksLikeWQE(b []byte) bool {
	if len(b) < segmentSize {
		return false
	}
	w := mlx.SendWQE{Bytes: b}
	known := []mlx.Opcode{mlx.OpcodeSendInv, mlx.OpcodeWrite, mlx.OpcodeWriteImm, mlx.OpcodeSend, mlx.OpcodeSendImm,
		mlx.OpcodeRead, mlx.OpcodeCompareSwap, mlx.OpcodeFetchAdd, mlx.OpcodeUMR}
	return slices.Contains(known, w.Opcode()) && b[0] == 0 && w.QPN() != 0 && w.Size() > 0 && b[7] < 0x40
}

// transportOf decides which type of QP a WQE is for, and says why.
func (s *stream) transportOf(entry []byte, t title) (transport mlx.Transport, assumed string) {
	const extendedAddress = 0x80 // the ninth byte of a datagram segment
	_, asRC := mlx.SendWQE{Bytes: entry, Transport: mlx.RC}.Segments()
	w := mlx.SendWQE{Bytes: entry}
	isSend := w.Opcode() == mlx.OpcodeSend || w.Opcode() == mlx.OpcodeSendImm
	name, why := "rc", "the commonest"
	switch {
	case s.QPType != "":
		return QPTypes[s.QPType], fmt.Sprintf("QP type %s, from --qp-type", s.QPType)
	case t.ethernet:
		name, why = "eth", fmt.Sprintf("from line %d", t.line)
	case isSend && len(entry) >= blockSize && entry[24] == extendedAddress && (asRC != nil || entry[16]&0x80 == 0):
		name, why = "ud", "from its bytes"
	case isSend && len(entry) > 2*segmentSize && isZero(entry[16:20]): // no buffer is empty
		name, why = "eth", "from its bytes"
	}
	return QPTypes[name], fmt.Sprintf("QP type %s, %s; --qp-type selects another", name, why)
}

func (s *stream) decodeWQEs(dump hexdump.Dump, t title) ([]record.Record, error) {
	if s.Receive || t.receive {
		return s.decodeReceives(dump, t)
	}
	var records []record.Record
	whole := len(dump.Bytes) > fewEntries*blockSize && len(dump.Bytes)%blockSize == 0
	for rest := dump.Bytes; len(rest) > 0; {
		size, err := wqeSize(rest, dump.LastLine)
		switch {
		case isZero(rest[:min(len(rest), blockSize)]) && len(rest) < len(dump.Bytes), whole && (err != nil || !looksLikeWQE(rest)):
			// A ring has unused blocks, and ends of WQEs that were overwritten.
			rest = rest[min(len(rest), blockSize):]
			continue
		case err != nil:
			return nil, err
		}
		r := s.decodeWQE(rest[:size], dump.Line, t)
		end := min(len(rest), (size+blockSize-1)/blockSize*blockSize)
		if end > size {
			r.Notes = append(r.Notes, fmt.Sprintf("The last %d bytes of its block are outside the WQE.", end-size))
		}
		records, rest = append(records, r), rest[end:]
	}
	if records == nil {
		return nil, hexdump.Refuse(dump.Line, "no block of this dump begins a WQE")
	}
	return s.notable(records, func(r record.Record) bool { return r.Failed }), nil
}

func wqeSize(b []byte, lastLine int) (int, error) {
	if len(b) < segmentSize {
		return 0, hexdump.Refuse(lastLine, "the dump ends inside a WQE's control segment, after %d of its %d bytes", len(b), segmentSize)
	}
	switch size := (mlx.SendWQE{Bytes: b}).Size(); {
	case size == 0:
		return 0, hexdump.Refuse(lastLine, "a send WQE in this dump gives its size as 0; for a receive WQE, add --receive")
	case size > len(b):
		return 0, hexdump.Refuse(lastLine, "the dump ends inside a WQE, after %d of its %d bytes", len(b), size)
	default:
		return size, nil
	}
}

func (s *stream) decodeWQE(entry []byte, line int, t title) record.Record {
	transport, assumed := s.transportOf(entry, t)
	w := mlx.SendWQE{Bytes: entry, Transport: transport}
	segments, _ := w.Segments() // a malformed WQE is often why it was dumped, and its summary says so
	r := record.Record{Kind: record.WQE, Line: line, Raw: entry, Summary: w.String(), Assumed: []string{assumed}, Sections: sections(entry, segments)}
	id := request{s.source.Host, w.QPN(), w.Index()}
	remember(&s.queues.wqes, id, sighting{line: line, summary: r.Summary})
	if cqe, ok := s.queues.cqes[id]; ok {
		r.CQELine, r.Failed = cqe.line, cqe.failed
		r.Notes = append(r.Notes, fmt.Sprintf("The CQE at line %d ends it: %s", cqe.line, cqe.summary))
	}
	return r
}

// decodeReceives reads a dump as one receive, or if it is long as a ring of
// receives with one buffer each. The bytes do not say which.
func (s *stream) decodeReceives(dump hexdump.Dump, t title) ([]record.Record, error) {
	const largest = 32 * segmentSize
	size := len(dump.Bytes)
	if part := size % segmentSize; part != 0 {
		return nil, hexdump.Refuse(dump.LastLine, "the dump ends inside a data segment, after %d of its %d bytes", part, segmentSize)
	} else if size > largest && !t.shared {
		size = segmentSize
	}
	var records []record.Record
	for entry := range slices.Chunk(dump.Bytes, size) {
		w := mlx.RecvWQE{Bytes: entry, Shared: t.shared}
		segments, _ := w.Segments() // whole segments cannot be malformed
		records = append(records, record.Record{Kind: record.WQE, Line: dump.Line, Raw: entry, Summary: "receive, " + w.String(), Sections: sections(entry, segments)})
	}
	return s.notable(records, func(record.Record) bool { return false }), nil
}
