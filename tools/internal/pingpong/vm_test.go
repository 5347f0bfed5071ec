//go:build vm && linux

package pingpong_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

var lastPort = 18600

func stock(variant string) []string { return []string{"ibv_" + variant + "_pingpong"} }
func ours(variant string) []string  { return []string{os.Getenv("DOORBELL"), "pingpong", variant} }

// play runs a server on rxe0 and a client on rxe1, and returns the standard output of each.
func play(t *testing.T, server, client []string, flags ...string) (serverOut, clientOut string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	lastPort++
	command := func(program []string, own ...string) (*exec.Cmd, *strings.Builder) {
		cmd := exec.CommandContext(ctx, program[0], slices.Concat(program[1:], flags, []string{"-p", fmt.Sprint(lastPort)}, own)...)
		var out strings.Builder
		cmd.Stdout, cmd.Stderr = &out, t.Output()
		return cmd, &out
	}
	s, sOut := command(server, "-d", "rxe0")
	c, cOut := command(client, "-d", "rxe1", "127.0.0.1")
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	for !listening(lastPort) && ctx.Err() == nil {
		time.Sleep(50 * time.Millisecond)
	}
	clientErr := c.Run()
	if clientErr != nil {
		cancel()
	}
	if serverErr := s.Wait(); serverErr != nil || clientErr != nil {
		t.Fatalf("%v: %v\n%s\n%v: %v\n%s", s, serverErr, sOut, c, clientErr, cOut)
	}
	return sOut.String(), cOut.String()
}

func listening(port int) bool {
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	return regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A`, port)).Match(append(v4, v6...))
}

// varying matches what differs between two ends, or two runs.
var varying = regexp.MustCompile(`0x[0-9a-f]{6}|192\.0\.2\.\d|\d+\.\d\d`)

func TestVMAgainstStock(t *testing.T) {
	for _, variant := range []string{"rc", "uc", "ud", "srq"} {
		for role, pair := range map[string][2][]string{
			"client": {append(stock(variant), "-g", "1"), ours(variant)},
			"server": {append(ours(variant), "-e"), append(stock(variant), "-g", "1", "-e")},
		} {
			t.Run(variant+"/"+role, func(t *testing.T) {
				server, client := play(t, pair[0], pair[1], "-n", "40", "-r", "20", "-c")
				if varying.ReplaceAllString(server, "") != varying.ReplaceAllString(client, "") || !strings.Contains(client, "40 iters in") {
					t.Errorf("the two ends' lines differ:\n%s\n%s", server, client)
				}
			})
		}
	}
}

func TestVMInlineOverIPv6(t *testing.T) {
	_, client := play(t, ours("rc"), ours("rc"), "-g", "2", "-s", "32", "-n", "20", "-r", "3", "-e", "-l", "3")
	if !strings.Contains(client, "GID 2001:db8::1") {
		t.Errorf("the server's GID is not that of index 2:\n%s", client)
	}
}

// Two run lengths cancel out the calls that set up.
func TestVMNoMoreDeviceCallsThanStock(t *testing.T) {
	perIteration := func(client []string) float64 {
		const few, many = 5, 45
		calls := func(iterations int) int {
			log := filepath.Join(t.TempDir(), "log")
			strace := []string{"strace", "-f", "--seccomp-bpf", "-y", "-o", log, "-e", "trace=ioctl,read,write", "-e", "signal=none"}
			play(t, append(stock("rc"), "-e"), append(strace, client...), "-g", "1", "-s", "64", "-n", fmt.Sprint(iterations))
			text, err := os.ReadFile(log)
			if err != nil {
				t.Fatal(err)
			}
			return strings.Count(string(text), "</dev/infiniband/uverbs1")
		}
		return float64(calls(many)-calls(few)) / (many - few)
	}
	theirs, our := perIteration(stock("rc")), perIteration(ours("rc"))
	t.Logf("calls per iteration: ibv_rc_pingpong %v, doorbell %v", theirs, our)
	if our > theirs || our == 0 {
		t.Error("want at least one call, and no more than the stock tool makes")
	}
}
