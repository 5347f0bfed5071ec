package text

import (
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// efaKindOf decides whether a dump is of an EFA, and then of what. The reason is empty if the user said so.
func (s *stream) efaKindOf(b []byte, t title) (k record.Kind, reason string) {
	said := s.Kind
	if t.kind != "" && t.efa || said == "" { // a trace has both kinds
		said = t.kind
	}
	switch {
	case said != "" && said != record.WQE && said != record.CQE:
		return "", ""
	case said != "" && s.EFA:
		return said, ""
	case said != "" && t.efa:
		return said, fmt.Sprintf("from line %d", t.line)
	case said != record.CQE && !s.Receive && !t.receive && looksLikeEFAWQE(b):
		return record.WQE, "from its bytes"
	case (s.EFA || said == record.CQE && len(b) == efaio.CQESize) && looksLikeEFACQE(b):
		return record.CQE, "from its bytes"
	}
	return "", ""
}

func looksLikeEFAWQE(b []byte) bool {
	if len(b) == 0 || len(b)%efaio.SendWQESize != 0 {
		return false
	}
	w := efaio.ParseSendWQE((*[efaio.SendWQESize]byte)(b))
	return w.Check() == nil && w.Control>>13 == 0 && isZero(b[20:32])
}

func looksLikeEFACQE(b []byte) bool {
	if len(b) < efaio.ShortCQESize {
		return false
	}
	queue, c := b[3]&efaio.CQEQueueMask, efaio.ParseCQE(b)
	return (queue == efaio.CQESendQueue || queue == efaio.CQERecvQueue) && c.Op <= efaio.OpWrite && c.Status <= efaio.StatusFeatureMismatch && hasZeros(b)
}

func (s *stream) decodeEFA(dump hexdump.Dump, k record.Kind, t title) (records []record.Record, err error) {
	size, what, decode := efaio.SendWQESize, "WQE", s.efaSend
	switch {
	case k == record.CQE:
		size, what, decode = efaio.CQESize, "CQE", s.efaCQE
		if len(dump.Bytes) == efaio.ShortCQESize {
			size = efaio.ShortCQESize
		}
	case s.Receive || t.receive:
		size, what, decode = efaio.RecvDescSize, "receive descriptor", efaDescriptor
	}
	if part := len(dump.Bytes) % size; part != 0 {
		return nil, hexdump.Refuse(dump.LastLine, "the dump ends inside an EFA's %s, after %d of its %d bytes", what, part, size)
	}
	for entry := range slices.Chunk(dump.Bytes, size) {
		if !isZero(entry) { // a ring has unused entries
			r := record.Record{Kind: k, Line: dump.Line, Raw: entry, QPN: t.qpn}
			decode(&r)
			records = append(records, r)
		}
	}
	if records == nil {
		return nil, hexdump.Refuse(dump.Line, "this dump is all zeros, and holds no %s", what)
	}
	return s.notable(records, func(r record.Record) bool {
		return r.Failed || r.Failure != nil && r.Failure.Status != uint8(mlx.Flushed)
	}), nil
}

// littleEndian lists the fields of one section of an entry.
type littleEndian struct {
	entry []byte
	record.Section
}

// add takes size bytes at offset. With no text, it shows the number in hex.
func (l *littleEndian) add(name string, offset, size int, text string) *littleEndian {
	bytes := l.entry[offset:][:size]
	f := record.Field{Name: name, Offset: offset, Bytes: hex.EncodeToString(bytes), Text: text}
	if size <= 8 {
		f.Value = new(uint64)
		for _, b := range slices.Backward(bytes) {
			*f.Value = *f.Value<<8 | uint64(b)
		}
		if text == "" {
			f.Text = fmt.Sprintf("%#x", *f.Value)
		}
	}
	l.Fields = append(l.Fields, f)
	return l
}

func section(r *record.Record, name string) *littleEndian {
	return &littleEndian{r.Raw, record.Section{Name: name}}
}

func (l *littleEndian) buffer(offset int, b efaio.Buffer, key string) record.Section {
	return l.add("length", offset, 4, fmt.Sprint(b.Len)).add(key, offset+4, 4, "").add("address", offset+8, 8, "").Section
}

// flagged appends the names whose conditions hold.
func flagged(text string, names []string, holds ...bool) string {
	for i, name := range names {
		if holds[i] {
			text += ", " + name
		}
	}
	return text
}

func (s *stream) efaSend(r *record.Record) {
	w := efaio.ParseSendWQE((*[efaio.SendWQESize]byte)(r.Raw))
	r.Summary = w.String()
	control := section(r, "control").add("request", 0, 2, fmt.Sprint(w.ID)).
		add("flags", 2, 2, flagged(w.Op.String(), []string{"immediate", "inline", "phase"}, w.HasImm, w.IsInline, w.Phase)).
		add("destination QPN", 4, 2, "").add("count", 6, 2, fmt.Sprint(w.Count)).add("immediate", 8, 4, "").
		add("address handle", 12, 2, fmt.Sprint(w.AH)).add("Q_Key", 16, 4, "")
	r.Sections = []record.Section{control.Section}
	offset := 32
	if w.Op != efaio.OpSend {
		r.Sections, offset = append(r.Sections, section(r, "remote").buffer(offset, w.Remote, "rkey")), offset+segmentSize
	}
	for i, b := range w.Buffers() {
		r.Sections = append(r.Sections, section(r, "data").buffer(offset+i*segmentSize, b, "lkey"))
	}
	if data := w.Inline(); len(data) > 0 {
		r.Sections = append(r.Sections, section(r, "inline").add("data", offset, len(data), fmt.Sprintf("%q", data)).Section)
	}
	// Request numbers are used again at once, so only a later CQE can be this WQE's.
	remember(&s.queues.wqes, request{s.source.Host, r.QPN, w.ID}, sighting{line: r.Line, summary: r.Summary})
}

func efaDescriptor(r *record.Record) {
	d := efaio.ParseRecvDesc((*[efaio.RecvDescSize]byte)(r.Raw))
	r.Summary = d.String()
	r.Sections = []record.Section{section(r, "data").add("address", 0, 8, "").add("request", 8, 2, fmt.Sprint(d.ID)).add("length", 10, 2, fmt.Sprint(d.Len)).
		add("lkey", 12, 3, "").add("flags", 15, 1, flagged("buffer", []string{"first", "last"}, d.First, d.Last)).Section}
}

func (s *stream) efaCQE(r *record.Record) {
	c := efaio.ParseCQE(r.Raw)
	fields := section(r, "completion").add("request", 0, 2, fmt.Sprint(c.ID)).add("status", 2, 1, c.Status.String()).
		add("flags", 3, 1, flagged(c.Op.String(), []string{"receive", "immediate", "unsolicited", "phase"}, c.Recv, c.HasImm, c.Unsolicited, c.Phase)).
		add("QPN", 4, 2, "")
	if c.Recv && c.Status == efaio.StatusOK {
		fields.add("length", 6, 2, fmt.Sprint(c.Len)).add("address handle", 8, 2, fmt.Sprint(c.AH)).add("source QPN", 10, 2, "").add("immediate", 12, 4, "")
		if !c.Source.IsZero() {
			fields.add("source GID", 16, 16, c.Source.String())
		}
	}
	r.QPN, r.Summary, r.Sections = uint32(c.QPN), c.String(), []record.Section{fields.Section}
	if c.Status != efaio.StatusOK {
		r.Failure = record.ExplainEFA(c.Status)
	}
	if wqe, ok := s.queues.wqes[request{s.source.Host, r.QPN, c.ID}]; ok && !c.Recv {
		r.WQELine = wqe.line
		r.Notes = append(r.Notes, fmt.Sprintf("It ends the WQE at line %d: %s", wqe.line, wqe.summary))
	}
}

// explainAsEFA gives a log line's vendor code its meaning, if the adapter is an EFA and
// the code fits the status. libefa reports the codes that it does not know as a general error.
func (s *stream) explainAsEFA(f *record.Failure, line string) {
	if f.Vendor == nil || *f.Vendor == 0 || *f.Vendor > uint32(efaio.StatusFeatureMismatch) || !s.EFA && !efaName.MatchString(line) {
		return
	}
	if own := record.ExplainEFA(efaio.Status(*f.Vendor)); own.Status == f.Status || f.Status == uint8(mlx.GeneralError) {
		f.Meaning, f.Causes, f.VendorName = own.Meaning, own.Causes, own.VendorName
	}
}
