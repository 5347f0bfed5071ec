package watch

import (
	"bytes"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/trace"
)

func TestUsage(t *testing.T) {
	clitest.Run(t, Command(), "--buffer", "3").Fails(2, "power of two")
	clitest.Run(t, Command(), "--sim").Fails(2, "unknown flag")
}

func TestLongMessageIsCapturedAsRMPPSegments(t *testing.T) {
	m := mad.New(mad.ClassSA, mad.GetTableResponse, &mad.PathRecord{}, 0)
	m.SetRMPP()
	m = append(m, bytes.Repeat([]byte{7}, 250)...)

	var data []byte
	var summaries []string
	for _, f := range frames(trace.Datagram{LID: 5, Message: m}) {
		data = append(data, mad.Message(f.Decode().Layer(packet.LayerTypeMAD).LayerContents()).Data()...)
		summaries = append(summaries, f.String())
	}
	if len(summaries) != 3 || !strings.HasPrefix(summaries[2], "LID 5 > 0") || !bytes.Equal(bytes.TrimRight(data, "\x00"), m.Data()) {
		t.Errorf("segments %q carry %x", summaries, data)
	}
}
