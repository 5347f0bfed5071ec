package decode_test

import (
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode"
)

func TestEFA(t *testing.T) {
	const (
		write = "0700921c 48000100 04030201 b3020000\n11111111 00000000 00000000 00000000\n" +
			"40000000 22220000 00001000 00000000\n40000000 01000000 00200000 00000000\n"
		refused = "07000e23 c7010000 00000000 00000000\n00000000 00000000 00000000 00000000\n"
	)
	for _, tc := range []struct{ args, text, want, not string }{
		{"", write, "RDMA_WRITE id=7 ah=691 dqpn=0x48 qkey=0x11111111 imm=0x1020304 remote=[0x100000+64 key=0x2222] [0x2000+64 key=0x1]", ""},
		{"wqe --qp-type SRD", strings.ToUpper(strings.ReplaceAll(write, "\n", "\r\n")), "RDMA_WRITE id=7", "Assumed"},
		{"wqe --efa", strings.Replace(write, "48000100", "48000900", 1), "malformed: its length is 9", ""},
		{"cqe", refused, "Vendor code 14 is EFA's REMOTE_ERROR_UNKNOWN_PEER", ""},
		{"--efa", refused + refused, "an address handle for this adapter", ""},
		{"cqe --efa", "01000005 c7010800 ffff4800 00000000\nfe800000 00000000 00000000 00000009\n", "from=fe80::9", ""},
		{"--efa --receive", "00200000 00000000 03004000 010000c0\n", "RECV id=3 [0x2000+64 key=0x1]", ""},
		{"", "efa_0: completion with error, status 11 vendor_err 0xe\n", "REMOTE_ERROR_UNKNOWN_PEER", ""},
		{"--efa", "completion with error, status 21 vendor_err 0xf\n", "security group", ""},
		{"", "completion with error, status 11 vendor_err 0xe, peer fe80::efa\n", "no public meaning", "EFA"},
		{"--efa", "completion with error, status 12 vendor_err 0x5\n", "no public meaning", "EFA"},
	} {
		out := clitest.Process{Stdin: tc.text}.Run(t, decode.Command(), strings.Fields(tc.args)...).OK()
		if !strings.Contains(out, tc.want) || tc.not != "" && strings.Contains(out, tc.not) {
			t.Errorf("decode %s of\n%swant %q and not %q in\n%s", tc.args, tc.text, tc.want, tc.not, out)
		}
	}
	clitest.Process{Stdin: write[:72]}.Run(t, decode.Command(), "wqe", "--efa").Fails(1, "ends inside an EFA's WQE, after 32 of its 64 bytes")
}
