package text

import (
	"fmt"
	"slices"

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
		r.Summary = mad.Message(m).String()
		records = append(records, r)
	}
	return records, nil
}
