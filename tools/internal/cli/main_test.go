//go:build unix

package cli_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/virtualtime"
)

const beDoorbell, beBubbles = "DOORBELL_TEST_MAIN", "DOORBELL_TEST_BUBBLES"

// TestMain lets a test run this binary as a real command, whose bubble comes
// from testing.Main and not from a test.
func TestMain(m *testing.M) {
	if os.Getenv(beDoorbell) != "" {
		cli.Main(cli.Root(command(cli.Tool{VirtualTime: true, Run: sleepThenWait})))
	}
	if os.Getenv(beBubbles) != "" {
		runBubbles()
		return
	}
	os.Exit(m.Run())
}

func sleepThenWait(ctx context.Context, env *cli.Env, args []string) error {
	defer fmt.Fprintln(env.Stdout, "cleaned up")
	start := time.Now()
	time.Sleep(time.Minute)
	fmt.Fprintln(env.Stdout, time.Since(start))
	if len(args) > 0 {
		<-ctx.Done()
	}
	return ctx.Err()
}

func realCommand(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], append([]string{"probe", "--sim"}, args...)...)
	cmd.Env = append(os.Environ(), beDoorbell+"=1")
	return cmd
}

func TestMainRunsInVirtualTime(t *testing.T) {
	if out, err := realCommand(t).CombinedOutput(); err != nil || string(out) != "1m0s\ncleaned up\n" {
		t.Errorf("%v: %q", err, out)
	}
}

// runBubbles prints how long a day is in each of three bubbles, which all leave a goroutine behind.
func runBubbles() {
	for range 3 {
		fmt.Println(virtualtime.Run(context.Background(), nil, func(context.Context) error {
			go time.Sleep(1000 * time.Hour)
			start := time.Now()
			time.Sleep(24 * time.Hour)
			return errors.New(time.Since(start).String())
		}))
	}
}

func TestAProcessHasManyBubbles(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), beBubbles+"=1")
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != strings.Repeat("24h0m0s\n", 3) {
		t.Errorf("%v: %q", err, out)
	}
}

func TestCtrlCReachesIntoTheBubble(t *testing.T) {
	cmd := realCommand(t, "wait")
	pipe, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start", err)
	}
	stdout := bufio.NewReader(pipe)
	if _, err := stdout.ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Process.Signal(os.Interrupt)
	rest, _ := io.ReadAll(stdout)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 || string(rest) != "cleaned up\n" {
		t.Errorf("%v: %q", err, rest)
	}
}

func TestCtrlCDoesNotWaitForTheFabric(t *testing.T) {
	endless := filepath.Join(t.TempDir(), "topology")
	if err := syscall.Mkfifo(endless, 0o600); err != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	cmd := realCommand(t, "--topology", endless)
	cmd.Stderr = &stderr
	if cmd.Start() != nil {
		t.Fatal("cannot start")
	}
	writer, err := os.OpenFile(endless, os.O_WRONLY, 0) // returns once the command reads
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	_ = cmd.Process.Signal(os.Interrupt)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 || !strings.Contains(stderr.String(), "interrupted") {
		t.Errorf("%v: %q", err, stderr.String())
	}
}
