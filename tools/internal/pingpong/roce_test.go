package pingpong_test

import (
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
)

func TestOnRoCE(t *testing.T) {
	for _, kind := range []string{"rc", "uc", "ud", "srq"} {
		for flags, peer := range map[string]string{
			"--topology roce:2":        "::ffff:10.0.0.2",
			"--topology roce:2 -g 0":   "fe80::ff:fe00:2",
			"--topology roce:1+1":      "::ffff:10.0.1.2",
			"--topology roce:1+1 -g 3": "::ffff:10.0.1.2",
			"--topology roce:1+1 -g 5": "2001:db8:a00:100::2",
		} {
			t.Run(kind+" "+flags, func(t *testing.T) {
				clitest.Run(t, pingpong.Command(), strings.Fields(kind+" -c -n 40 "+flags)...).Prints("GID "+peer, "40 iters in")
			})
		}
	}
}

func TestRoCEMistakes(t *testing.T) {
	for args, phrases := range map[string][]string{
		"rc --topology roce:1+1 -g 2":  {"retry counter exceeded (12)", "RoCE v1 does not cross a router"},
		"rc --topology roce:1+1 -g 1":  {"neighbour resolution", "link-local"},
		"rc --topology roce:2 -g 9":    {"index 9", "empty"},
		"rc --topology roce:2 -m 4096": {"4096", "1024"},
		"ud --topology roce:2 -s 1025": {"port MTU (1024)"},
	} {
		t.Run(args, func(t *testing.T) {
			clitest.Run(t, pingpong.Command(), strings.Fields(args)...).Fails(1, phrases...)
		})
	}
}
