//go:build vm && linux

package fabtest_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// start runs a server on rxe0.
func start(ctx context.Context, t *testing.T, flags string) (*exec.Cmd, io.Reader) {
	server := exec.CommandContext(ctx, os.Getenv("DOORBELL"), strings.Fields("fabtest "+flags+" -s 192.0.2.1 -d rxe0")...)
	server.Stderr = t.Output()
	out, err := server.StdoutPipe()
	if err = errors.Join(err, server.Start()); err != nil {
		t.Fatal(err)
	}
	return server, out
}

// call runs a client on rxe1, again while the server is not listening yet.
func call(ctx context.Context, flags string) (string, error) {
	for {
		out, err := exec.CommandContext(ctx, os.Getenv("DOORBELL"), strings.Fields("fabtest "+flags+" -s 192.0.2.2 -d rxe1 192.0.2.1")...).CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != int(syscall.ECONNREFUSED) {
			return string(out), err
		}
	}
}

func TestVMAll(t *testing.T) {
	for flags, want := range map[string]string{
		"all -I 5 -w 1 -W 4 -S 3000 -v -c sread --timeout 1m": "35 passed, 0 failed",
		"msg_bw -I 8 -w 1 -W 4 -S 64k -v -b --timeout 1m":     "64k     8",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		server, output := start(ctx, t, flags)
		client, err := call(ctx, flags)
		if err != nil {
			cancel()
		}
		served, _ := io.ReadAll(output)
		if err = errors.Join(err, server.Wait()); err != nil || !strings.Contains(client, want) || !strings.Contains(string(served), want) {
			t.Errorf("%s: %v\nclient:\n%s\nserver:\n%s", flags, err, client, served)
		}
	}
}

func TestVMKilledPeer(t *testing.T) {
	const flags = "msg_pingpong -I 20 -S all -c sread --timeout 1m"
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	server, output := start(ctx, t, flags)
	go func() {
		_, _ = bufio.NewReader(output).ReadString('\n') // the first size is done
		_ = server.Process.Kill()
	}()
	out, err := call(ctx, flags)
	_ = server.Wait()
	if err == nil || ctx.Err() != nil || !strings.Contains(out, "doorbell") {
		t.Errorf("the client ended with %v (%v):\n%s", err, ctx.Err(), out)
	}
}
