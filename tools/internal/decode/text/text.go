// Package text decodes the dumps and error lines of a log.
package text

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// QPTypes are the types of QP that a WQE can be read for.
var QPTypes = map[string]mlx.Transport{"rc": mlx.RC, "uc": mlx.UC, "ud": mlx.UD, "eth": mlx.RawPacket}

// Options is what the user said of the dumps.
type Options struct {
	Kind    record.Kind
	QPType  string
	Receive bool
	Verbose bool
}

// Read passes each record of a text to emit, and returns all that was wrong with the text.
func Read(text io.Reader, o Options, emit func(record.Record) error) []error {
	return (&decoder{Options: o, emit: emit}).read(text)
}

// decoder decodes the dumps and status lines of a text.
type decoder struct {
	Options
	emit  func(record.Record) error
	found int

	title  title
	status *record.Record // held back, in case the CQE that it reports follows
	queues queues

	refusals []error // the first few
	refused  int
	stray    error // of the first line that only looked like a dump
}

// shownRefusals is how many dumps are refused by line. The rest are counted.
const shownRefusals = 10

func (d *decoder) Damaged(cause *hexdump.Error) error {
	d.title = title{}
	return d.noteRefusal(cause)
}

// noteRefusal keeps a dump's fault for the end, so that one bad dump hides no other.
func (d *decoder) noteRefusal(cause error) error {
	d.refused++
	if d.refused <= shownRefusals {
		d.refusals = append(d.refusals, cause)
	}
	return d.flushStatus()
}

// read decodes a whole text, and returns all that was wrong with it.
func (d *decoder) read(text io.Reader) []error {
	err := cmp.Or(hexdump.Read(text, d), d.flushStatus())
	if more := d.refused - shownRefusals; more > 0 {
		d.refusals = append(d.refusals, fmt.Errorf("%d more dumps were refused", more))
	}
	if err == nil && d.found+d.refused == 0 {
		err = cmp.Or(d.stray, errors.New("found no hex dump, completion status or capture"))
	}
	return append(d.refusals, err)
}

func (d *decoder) IsTitle(text string) bool { return parseTitle(0, text).kind != "" }

func (d *decoder) Text(line int, text string) error {
	if t := parseTitle(line, text); t.kind != "" {
		d.title = t
	}
	status := parseStatus(line, text)
	if status == nil && (d.status == nil || line-d.status.Line < titleReach) {
		return nil
	}
	err := d.flushStatus()
	d.status = status
	return err
}

func (d *decoder) flushStatus() error {
	status := d.status
	d.status = nil
	if status == nil {
		return nil
	}
	d.found++
	return d.emit(*status)
}

func (d *decoder) Dump(dump hexdump.Dump) error {
	t := parseTitle(dump.Line, dump.Prefix)
	if t.kind == "" && dump.Line-d.title.line <= titleReach {
		t = d.title
	}
	d.title = title{}

	records, err := d.decodeDump(dump, t)
	switch {
	case err == nil:
	case t.kind == "" && dump.Line == dump.LastLine && strings.ContainsFunc(dump.Prefix, unicode.IsLetter):
		d.stray = cmp.Or(d.stray, err) // such as a disk's command, in dmesg
		return nil
	default:
		return d.noteRefusal(err)
	}
	for _, r := range records {
		if d.status != nil && r.Failure != nil && r.Failure.Status == d.status.Failure.Status {
			d.status = nil
		}
	}
	if err := d.flushStatus(); err != nil {
		return err
	}
	d.found++
	for _, r := range records {
		if err := d.emit(r); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) decodeDump(dump hexdump.Dump, t title) (records []record.Record, err error) {
	if t.repeated && d.found > 0 {
		return nil, nil
	}
	k, reason := d.kindOf(dump.Bytes, t)
	switch k {
	case record.CQE:
		records, err = d.decodeCQEs(dump)
	case record.WQE:
		records, err = d.decodeWQEs(dump, t)
	case record.MAD:
		records, err = decodeMADs(dump)
	case record.Packet:
		records, err = capture.DecodeDump(dump)
	default:
		return nil, hexdump.Refuse(dump.Line, "these %d bytes are no whole CQE, WQE, MAD or packet; the dump ends at line %d. Name the kind to learn what is missing", len(dump.Bytes), dump.LastLine)
	}
	for i := range records {
		if reason != "" {
			records[i].Assumed = append([]string{fmt.Sprintf("to be a %s, %s", noun(k), reason)}, records[i].Assumed...)
		}
	}
	return records, err
}

func noun(k record.Kind) string {
	if k == record.Packet {
		return string(k)
	}
	return k.Title()
}

// kindOf decides what a dump is. The reason is empty if the user said so.
func (d *decoder) kindOf(b []byte, t title) (k record.Kind, reason string) {
	looks := map[record.Kind]bool{record.CQE: looksLikeCQE(b), record.WQE: looksLikeWQE(b), record.MAD: looksLikeMAD(b), record.Packet: capture.IsPacket(b)}
	byTitle := fmt.Sprintf("from line %d", t.line)
	switch {
	case d.Kind != "" && (t.kind == d.Kind || !looks[t.kind] && !t.receive):
		return d.Kind, ""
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
