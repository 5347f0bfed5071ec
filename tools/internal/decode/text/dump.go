package text

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// takeTitle returns what announced a dump, which announces no other.
func (s *stream) takeTitle(dump hexdump.Dump) title {
	t := s.title
	if own := parseTitle(dump.Line, dump.Prefix); own.kind != "" {
		own.host = cmp.Or(own.host, t.host)
		t = own
	}
	s.title, s.head = title{}, ""
	return t
}

func (s *stream) Damaged(dump hexdump.Dump, cause error) { s.refuse(dump, s.takeTitle(dump), cause) }

// refuse notes a dump that cannot be read. A log has much hex that is no business
// of ours, such as stacks, hashes and a disk's commands, and that is passed over.
func (s *stream) refuse(dump hexdump.Dump, t title, cause error) {
	oneRow := dump.Line == dump.LastLine
	inSentence := oneRow && strings.ContainsFunc(dump.Prefix, unicode.IsLetter)
	looksLikeEntry := !oneRow && len(dump.Bytes) >= blockSize-segmentSize && hasZeros(dump.Bytes)
	if t.kind == "" && (inSentence || s.Kind == "" && !looksLikeEntry) {
		s.stray = cmp.Or(s.stray, cause)
		return
	}
	s.flushReport()
	s.warn(flaw{cause, dump.Line, dump.LastLine})
}

func (s *stream) Dump(dump hexdump.Dump) {
	t := s.takeTitle(dump)
	records, err := s.decodeDump(dump, t)
	if t.oneError && cmp.Or(s.Kind, record.CQE) == record.CQE {
		saved := decodeLastRows(dump)
		isWhole := len(saved) == 1 && len(records) == 1 && records[0].Failure != nil && len(dump.Bytes) == blockSize
		if saved != nil && !isWhole {
			records, err, t.host = saved, nil, "" // the title may be another process's
		}
	}
	if err != nil {
		s.refuse(dump, t, err)
		return
	}
	for i := range records {
		r := &records[i]
		r.Host, r.Time = t.host, cmp.Or(t.time, logfile.Time(dump.Prefix))
		if held := s.report; held != nil && r.Failure != nil && r.Failure.Status == uint8(held.Status) {
			setEnds(r, held.Ends)
			s.report = nil
		}
	}
	s.flushReport()
	for _, r := range records {
		s.add(r)
	}
}

func (s *stream) decodeDump(dump hexdump.Dump, t title) (records []record.Record, err error) {
	switch {
	case t.repeated && s.found > 0, t.dataOnly && s.sawMAD:
		s.sawMAD = false
		return nil, nil
	case t.dataOnly:
		a := s.attribute
		s.attribute = attribute{}
		return decodeMADData(dump, a)
	}
	if k, reason := s.efaKindOf(dump.Bytes, t); k != "" {
		records, err = s.decodeEFA(dump, k, t)
		return assume(records, "an EFA's "+noun(k), reason), err
	}
	k, reason := s.kindOf(dump.Bytes, t)
	switch k {
	case record.CQE:
		records, err = s.decodeCQEs(dump)
	case record.WQE:
		records, err = s.decodeWQEs(dump, t)
	case record.MAD:
		records, err = decodeMADs(dump)
		s.sawMAD = err == nil && !hasUmadHeader(dump.Bytes) // which only a request has
	case record.Packet:
		records, err = capture.DecodeDump(dump)
	default:
		return nil, hexdump.Refuse(dump.Line, "these %d bytes are no whole CQE, WQE, MAD or packet; the dump ends at line %d. Name the kind to learn what is missing", len(dump.Bytes), dump.LastLine)
	}
	return assume(records, "a "+noun(k), reason), err
}

// assume notes what the records were taken for, unless there was no need of a reason.
func assume(records []record.Record, what, reason string) []record.Record {
	for i := range records {
		if reason != "" {
			records[i].Assumed = slices.Insert(slices.Clip(records[i].Assumed), 0, fmt.Sprintf("to be %s, %s", what, reason))
		}
	}
	return records
}

func noun(k record.Kind) string {
	if k == record.Packet {
		return string(k)
	}
	return k.Title()
}

// kindOf decides what a dump is. The reason is empty if the user said so.
func (s *stream) kindOf(b []byte, t title) (k record.Kind, reason string) {
	looks := map[record.Kind]bool{record.CQE: looksLikeCQE(b), record.WQE: looksLikeWQE(b), record.MAD: looksLikeMAD(b), record.Packet: capture.IsPacket(b)}
	byTitle := fmt.Sprintf("from line %d", t.line)
	switch {
	case s.Kind != "" && (t.kind == s.Kind || !looks[t.kind] && !t.receive):
		return s.Kind, ""
	case looks[t.kind] || t.receive:
		return t.kind, byTitle
	}
	for _, k := range []record.Kind{record.Packet, record.MAD, record.WQE, record.CQE} {
		if looks[k] {
			return k, "from its bytes"
		}
	}
	return t.kind, byTitle
}
