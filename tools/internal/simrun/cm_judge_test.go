//go:build judge && linux

package simrun_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// crossed waits until both adapters have received more packets than making a connection takes.
const crossed = "await received mlx5_0 40; await received mlx5_1 40"

// runTraced is run with the commands to rdma_cm in the file "trace", where a
// script can see that a server listens.
func (p place) runTraced(flags, script string) string {
	p.Helper()
	trace, err := os.Create(filepath.Join(p.dir, "trace"))
	p.check(err)
	defer trace.Close()
	cmd := p.script(flags+" --trace ioctl", "exec 2>&1\n"+script)
	cmd.Stderr = trace
	output, err := cmd.Output()
	if err != nil {
		p.Fatalf("%v\n%s", err, output)
	}
	return string(output)
}

func TestJudgeConnectionManager(t *testing.T) {
	for name, tc := range map[string]struct {
		server, client, result string
		count                  int
	}{
		"rping":    {"rping -s -V -C 20", "rping -c -v -V -C 20 -a 10.0.0.2", "^ping data: rdma-ping-", 20},
		"IPv6":     {"rping -s -V -C 20 -a 2001:db8:a00::2", "rping -c -v -V -C 20 -a 2001:db8:a00::2", "^ping data: rdma-ping-", 20},
		"ucmatose": {"ucmatose -c 5", "ucmatose -c 5 -s 10.0.0.2", "^data transfers complete", 2},
		"udaddy":   {"udaddy -c 5", "udaddy -c 5 -s 10.0.0.2", "^data transfers complete", 2},
		"rstream":  {"rstream -S 999 -C 25 -I 2 -T v -T b", "rstream -S 999 -C 25 -I 2 -T v -T b -s 10.0.0.2", `^custom +999 +25 +2 `, 2},
	} {
		for _, topology := range []string{"pair", "roce:2"} {
			t.Run(name+"/"+topology, func(t *testing.T) {
				p := newPlace(t)
				script := fmt.Sprintf("listening() { grep -q 'rdma_cm LISTEN' trace; }\nboth '%s' '%s'\n%s", tc.server, tc.client, crossed)
				p.has(p.runTraced("--topology "+topology, script), tc.count, tc.result)
			})
		}
	}
}

const (
	pingpong       = "fi_pingpong -p verbs -c -I 50 -S 1024 -e "
	pingpongResult = `^1k +50 +=50 +100k `
)

func TestJudgeLibfabricBetweenHosts(t *testing.T) {
	for _, topology := range []string{"pair", "roce:2"} {
		for _, endpoint := range []string{"msg", "rdm"} {
			t.Run(endpoint+"/"+topology, func(t *testing.T) {
				p := newPlace(t)
				command := "sh parting.sh " + pingpong + endpoint
				c := p.runCounted("--topology "+topology, fmt.Sprintf("between '%s' '%[1]s host0'", command))
				p.has(c.output, 2, pingpongResult)
				c.exchanged(50 * 1024)
			})
		}
	}
}

func TestJudgeLibfabricOnTheLoginNode(t *testing.T) {
	for name, script := range map[string]string{
		"msg":   fmt.Sprintf("both '%s' '%[1]s 127.0.0.1'", pingpong+"msg"),
		"rdm":   fmt.Sprintf("both 'sh parting.sh %s' 'sh parting.sh %[1]s 127.0.0.1'", pingpong+"rdm"),
		"dgram": fmt.Sprintf("both '%s -d mlx5_0-dgram' '%[1]s -d mlx5_1-dgram 127.0.0.1'\n%s", pingpong+"dgram", crossed),
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlace(t)
			output := p.run("--trace cqe", script)
			p.has(output, 2, pingpongResult)
			p.has(output, 0, "CQE: requester error")
			if len(matches(output, `CQE: responder send.* 10\d\d bytes`)) < 100 {
				t.Errorf("the messages did not pass through the adapter:\n%.3000s", output)
			}
		})
	}
}
