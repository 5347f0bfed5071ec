package pingpong

import (
	"bytes"
	"encoding/hex"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// address is what one end tells the other about a QP.
type address struct {
	LID ib.LID `json:"lid"`
	QPN ib.QPN `json:"qpn"`
	PSN ib.PSN `json:"psn"`
	GID ib.GID `json:"gid"`
}

// recordSize is the length of an address on the TCP connection.
const recordSize = len("llll:qqqqqq:pppppp:") + 32 + len("\x00")

func (a address) appendRecord(b []byte) []byte {
	return fmt.Appendf(b, "%04x:%06x:%06x:%x\x00", uint16(a.LID), uint32(a.QPN), uint32(a.PSN), a.GID[:])
}

func parseRecord(record []byte) (a address, err error) {
	var gid string
	if _, err := fmt.Sscanf(string(record), "%4x:%6x:%6x:%32s\x00", &a.LID, &a.QPN, &a.PSN, &gid); err == nil {
		if raw, err := hex.DecodeString(gid); err == nil && len(raw) == len(a.GID) {
			a.GID = ib.GID(raw)
			return a, nil
		}
	}
	return address{}, fmt.Errorf("the peer is no pingpong: it sent %q for an address", bytes.TrimRight(record, "\x00"))
}

// line returns the stock tools' line for an address. UD's local one has a colon
// before the GID.
func (a address) line(label, beforeGID string) string {
	return fmt.Sprintf("  %-15s LID 0x%04x, QPN 0x%06x, PSN 0x%06x%s GID %s\n",
		label+" address:", uint16(a.LID), uint32(a.QPN), uint32(a.PSN), beforeGID, a.GID)
}
