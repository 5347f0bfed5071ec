package text

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func beginsMAD(b []byte) bool {
	const baseVersion = 1
	return len(b) >= mad.HeaderSize && b[0] == baseVersion && b[1] != 0 && b[2] >= 1 && b[2] <= 2 && b[3] != 0
}

// hasUmadHeader reports whether the kernel's header comes first, as it does in
// libibmad's "send buf".
func hasUmadHeader(b []byte) bool {
	size := abi.Size[abi.MADHdr]()
	return !beginsMAD(b) && len(b) > size && beginsMAD(b[size:])
}

func looksLikeMAD(b []byte) bool { return beginsMAD(b) || hasUmadHeader(b) }

func decodeMADs(dump hexdump.Dump) ([]record.Record, error) {
	b, template := dump.Bytes, record.Record{Kind: record.MAD, Line: dump.Line}
	if hasUmadHeader(b) {
		d := trace.ParseDatagram(b)
		b = d.Message
		template.Notes = []string{fmt.Sprintf("It follows a umad header, for LID %d and QP %d.", d.LID, d.QPN)}
	}
	if dump.Sparse {
		b = append(b, make([]byte, max(0, mad.Size-len(b)))...)
		template.Assumed = []string{"that the bytes which are not listed are zero"}
	}

	messages := [][]byte{b}
	if len(b) > mad.Size && beginsMAD(b[mad.Size:]) {
		messages = slices.Collect(slices.Chunk(b, mad.Size))
	}
	var records []record.Record
	for _, m := range messages {
		r := template
		var err error
		if r.Sections, err = record.MADSections(m, 0, len(m)); err != nil {
			return nil, hexdump.Refuse(dump.LastLine, "the dump ends too early: %v", err)
		}
		if len(m) > mad.Size && !mad.Message(m).IsRMPP() && mad.Message(m).Class() != mad.ClassSA {
			return nil, hexdump.Refuse(dump.LastLine, "the dump has %d bytes, and a MAD of this class has %d", len(m), mad.Size)
		}
		r.Summary, r.Raw = mad.Message(m).String(), m
		records = append(records, r)
	}
	return records, nil
}

// smpRequest is the debug line of libibmad's smp_query_status_via and smp_set_status_via.
var smpRequest = regexp.MustCompile(`(?i)smp_(?:query|set)\w*: attr 0x([0-9a-f]{1,4}) mod 0x([0-9a-f]{1,8}) route (Lid \d+|DR path [a-z\d ;,]*\d|)`)

// attribute is what libibmad said that it asked for.
type attribute struct {
	line     int
	id       mad.AttributeID
	modifier uint32
	route    string
}

func parseAttribute(line int, text string) (a attribute, ok bool) {
	if !strings.Contains(strings.ToLower(text), "smp_") {
		return a, false
	}
	m := smpRequest.FindStringSubmatch(text)
	if m == nil {
		return a, false
	}
	id, _ := strconv.ParseUint(m[1], 16, 16) // the pattern lets only digits through
	modifier, _ := strconv.ParseUint(m[2], 16, 32)
	return attribute{line, mad.AttributeID(id), uint32(modifier), m[3]}, true
}

// decodeMADData reads a MAD's data without its header, which is all that older versions of libibmad dump.
func decodeMADData(dump hexdump.Dump, a attribute) ([]record.Record, error) {
	r := record.Record{Kind: record.MAD, Line: dump.Line, Raw: dump.Bytes}
	layout := mad.LayoutOf(mad.ClassSubnet, a.id)
	if a.line == 0 || layout == nil {
		r.Summary = fmt.Sprintf("%d bytes of data, of an attribute that is not known", len(dump.Bytes))
		r.Notes = []string{`libibmad dumps "mad data" without the header. Only an SMP's can be read, after the line that names its attribute.`}
		return []record.Record{r}, nil
	}
	if len(dump.Bytes) < layout.Size {
		return nil, hexdump.Refuse(dump.LastLine, "the dump ends inside %s, after %d of its %d bytes", layout.Name, len(dump.Bytes), layout.Size)
	}
	m := make(mad.Message, mad.Size)
	m.Init(mad.ClassSubnet, mad.Get.Response(), a.id, a.modifier)
	copy(m.Data(), dump.Bytes)
	parts, _ := record.MADSections(m, 0, len(m)) // a whole MAD is never short
	r.Sections = parts[1:]
	for _, section := range r.Sections {
		for i := range section.Fields {
			section.Fields[i].Offset -= mad.ClassSubnet.DataOffset()
		}
	}
	r.Summary = fmt.Sprintf("the data of attribute %#04x, %s, modifier %d", uint16(a.id), layout.Name, a.modifier)
	if a.route != "" {
		r.Summary += ", from " + a.route
	}
	r.Assumed = []string{fmt.Sprintf("to be that attribute, from line %d", a.line)}
	if info, ok := layout.New().(*mad.MellanoxPortInfo); ok && info.Decode(m.Data()) == nil {
		const fdr10 = 1
		not := func(speeds uint8) string { return [...]string{"not ", ""}[speeds&fdr10] }
		r.Notes = []string{fmt.Sprintf("FDR10 is %ssupported, %senabled and %sactive.", not(info.LinkSpeedSupported), not(info.LinkSpeedEnabled), not(info.LinkSpeedActive))}
	}
	return []record.Record{r}, nil
}
