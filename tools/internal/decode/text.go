package decode

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
)

// textDecoder decodes the dumps and status lines of a text.
type textDecoder struct {
	*options
	out   *printer
	found int

	title  title
	status *record // held back, in case the CQE that it reports follows
	queues queues

	refusals []error // the first few
	refused  int
	stray    error // of the first line that only looked like a dump
}

// shownRefusals is how many dumps are refused by line. The rest are counted.
const shownRefusals = 10

func (d *textDecoder) Damaged(cause *hexdump.Error) error {
	d.title = title{}
	return d.noteRefusal(cause)
}

// noteRefusal keeps a dump's fault for the end, so that one bad dump hides no other.
func (d *textDecoder) noteRefusal(cause error) error {
	d.refused++
	if d.refused <= shownRefusals {
		d.refusals = append(d.refusals, cause)
	}
	return d.flushStatus()
}

// read decodes a whole text, and returns all that was wrong with it.
func (d *textDecoder) read(text io.Reader) []error {
	err := cmp.Or(hexdump.Read(text, d), d.flushStatus())
	if more := d.refused - shownRefusals; more > 0 {
		d.refusals = append(d.refusals, fmt.Errorf("%d more dumps were refused", more))
	}
	if err == nil && d.found+d.refused == 0 {
		err = cmp.Or(d.stray, errors.New("found no hex dump, completion status or capture"))
	}
	return append(d.refusals, err)
}

func (d *textDecoder) IsTitle(text string) bool { return parseTitle(0, text).kind != "" }

func (d *textDecoder) Text(line int, text string) error {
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

func (d *textDecoder) flushStatus() error {
	status := d.status
	d.status = nil
	if status == nil {
		return nil
	}
	d.found++
	return d.out.print(*status)
}

func (d *textDecoder) Dump(dump hexdump.Dump) error {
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
		if err := d.out.print(r); err != nil {
			return err
		}
	}
	return nil
}

func (d *textDecoder) decodeDump(dump hexdump.Dump, t title) (records []record, err error) {
	if t.repeated && d.found > 0 {
		return nil, nil
	}
	k, reason := d.kindOf(dump.Bytes, t)
	switch k {
	case kindCQE:
		records, err = d.decodeCQEs(dump)
	case kindWQE:
		records, err = d.decodeWQEs(dump, t)
	case kindMAD:
		records, err = decodeMADs(dump)
	case kindPacket:
		records, err = decodePacket(dump)
	default:
		return nil, refuse(dump.Line, "these %d bytes are no whole CQE, WQE, MAD or packet; the dump ends at line %d. Name the kind to learn what is missing", len(dump.Bytes), dump.LastLine)
	}
	for i := range records {
		if reason != "" {
			records[i].Assumed = append([]string{fmt.Sprintf("to be a %s, %s", k.noun(), reason)}, records[i].Assumed...)
		}
	}
	return records, err
}

func (k kind) noun() string {
	if k == kindPacket {
		return string(k)
	}
	return k.title()
}

// kindOf decides what a dump is. The reason is empty if the user said so.
func (d *textDecoder) kindOf(b []byte, t title) (k kind, reason string) {
	looks := map[kind]bool{kindCQE: looksLikeCQE(b), kindWQE: looksLikeWQE(b), kindMAD: looksLikeMAD(b), kindPacket: looksLikePacket(b)}
	byTitle := fmt.Sprintf("from line %d", t.line)
	switch {
	case d.kind != "" && (t.kind == d.kind || !looks[t.kind] && !t.receive):
		return d.kind, ""
	case looks[t.kind] || t.receive:
		return t.kind, byTitle
	}
	for _, k := range []kind{kindPacket, kindMAD, kindWQE, kindCQE} {
		if looks[k] {
			return k, "from its bytes"
		}
	}
	return t.kind, byTitle
}

func refuse(line int, format string, args ...any) error {
	return &hexdump.Error{Line: line, Cause: fmt.Sprintf(format, args...)}
}
