package decode

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
)

// title is what the text before a dump says of it.
type title struct {
	line     int
	kind     kind
	ethernet bool // a WQE of an Ethernet driver
	receive  bool
	dataOnly bool // libibmad repeats a MAD's attribute without its header
}

// titleReach is how many lines a title may come before its dump.
const titleReach = 4

var (
	titleWords = regexp.MustCompile(`(?i)(?:\b|_)(cqes?|error cq|completion with error|wqes?|error [sr]q|mad data|mads?|smp|send buf|rcv buf)(?:\b|_dump)`)
	// The titles of the kernel's mlx5e driver, and of DPDK.
	ethernetTitle = regexp.MustCompile(`(?i)WQE DUMP: WQ size|MLX5 Error (SQ|WQE)`)
)

// mentions spares most lines of a log the regular expressions, which are slow.
func mentions(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func parseTitle(line int, text string) title {
	if !mentions(strings.ToLower(text), "cq", "wq", "completion", "error ", "mad", "smp", " buf") {
		return title{}
	}
	match := titleWords.FindStringSubmatch(text)
	if match == nil {
		return title{}
	}
	t := title{line: line, kind: kindMAD, ethernet: ethernetTitle.MatchString(text)}
	switch word := strings.ToLower(match[1]); {
	case strings.Contains(word, "cq") || strings.HasPrefix(word, "completion"):
		t.kind = kindCQE
	case strings.Contains(word, "q"):
		t.kind, t.receive = kindWQE, word == "error rq"
	default:
		t.dataOnly = word == "mad data"
	}
	return t
}

// textDecoder decodes the dumps and status lines of a text.
type textDecoder struct {
	*options
	out   *printer
	found int

	title  title
	status *record // held back, in case the CQE that it reports follows
	queues queues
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
	if d.status = nil; status == nil {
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
	if err != nil {
		return cmp.Or(d.flushStatus(), err)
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
	if t.dataOnly && d.found > 0 {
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
