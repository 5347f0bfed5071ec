//go:build vm && linux

package twohosts_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"
)

// pair runs a server on rxe0 and a client on rxe1, and returns all that they printed.
func pair(ctx context.Context, server, client string, port int) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	command := func(line string) *exec.Cmd {
		words := strings.Fields(fmt.Sprint(line, " -F -p ", port))
		if words[0] == "perf" {
			words = append([]string{os.Getenv("DOORBELL")}, append(words, "--timeout", "2m")...)
		}
		return exec.CommandContext(ctx, words[0], words[1:]...)
	}
	var served bytes.Buffer
	serving := command(server + " -d rxe0")
	serving.Stdout, serving.Stderr = &served, &served
	if err := serving.Start(); err != nil {
		return "", err
	}
	for ctx.Err() == nil {
		if sockets, _ := os.ReadFile("/proc/net/tcp"); listens(sockets, port) {
			break
		} else if sockets, _ := os.ReadFile("/proc/net/tcp6"); listens(sockets, port) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	called, err := command(client + " -d rxe1 192.0.2.1").CombinedOutput()
	if err != nil {
		cancel()
	}
	err = errors.Join(err, serving.Wait())
	return served.String() + string(called), err
}

func listens(sockets []byte, port int) bool {
	return regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A `, port)).Match(sockets)
}

// Each test meets the stock tool as client and as server, of one Debian release and then of the other.
func TestVMPerftest(t *testing.T) {
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	port, turn := 21000, len(os.Getenv("RDMAVM")) // 6.1 and 6.12 take the releases the other way round
	for i, test := range []string{"send bw", "send lat", "write lat", "write bw", "read bw", "read lat", "atomic lat", "atomic bw"} {
		var both sync.WaitGroup // the stock tools sleep for most of their time
		for role := range 2 {
			flags := " -n 10"
			if strings.HasSuffix(test, "bw") && !strings.HasPrefix(test, "atomic") {
				flags += " -s 5000"
			}
			stock := []string{"", cache + "/doorbell-tools/trixie/run "}[(i+role+turn)%2] + "ib_" + strings.ReplaceAll(test, " ", "_") + flags
			ends := []string{stock, "perf " + test + flags}
			port++
			number := port
			both.Go(func() {
				out, err := pair(t.Context(), ends[role], ends[1-role], number)
				// On a busy machine perftest fails to time its clock, says so, and prints inf.
				figure := `\d+\.\d+`
				if strings.Contains(out, "Correlation coefficient") {
					figure += "|inf|-?nan"
				}
				rows := len(regexp.MustCompile(`(?m)^ (2|8|5000) +10 +(`+figure+`)`).FindAllString(out, -1))
				if passive := test == "read lat" || test == "atomic lat"; err != nil || rows != map[bool]int{true: 1, false: 2}[passive] {
					t.Errorf("%s served %s: %v\n%s", ends[role], ends[1-role], err, out)
				}
			})
		}
		both.Wait()
	}
}

func TestVMVerify(t *testing.T) {
	const line = "perf write bw -b -q 2 -n 10 -s 5000 --verify"
	if out, err := pair(t.Context(), line, line, 21100); err != nil || strings.Count(out, "every byte was verified") != 2 || !strings.Contains(out, "soft-RoCE") {
		t.Errorf("%v\n%s", err, out)
	}
}
