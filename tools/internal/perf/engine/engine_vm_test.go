//go:build vm && linux

package engine

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestVMTwoProcesses(t *testing.T) {
	end := func(args string) *exec.Cmd {
		return exec.CommandContext(t.Context(), os.Getenv("DOORBELL"), strings.Fields("perf transfer -p 18530 --timeout 2m "+args)...)
	}
	server := end("-d rxe0")
	notes, err := server.StderrPipe()
	if err != nil || server.Start() != nil {
		t.Fatal("the server did not start: ", err)
	}
	if note, _ := bufio.NewReader(notes).ReadString('\n'); !strings.Contains(note, "waiting for a client") {
		t.Fatalf("the server says %q", note)
	}
	out, err := end("-d rxe1 -s 256K --page 10000 -n 2 --verify 127.0.0.1").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "wrote 2 x 256 KiB") || !strings.Contains(string(out), "every byte verified") {
		t.Fatalf("the client: %v\n%s", err, out)
	}
	if err := server.Wait(); err != nil {
		t.Errorf("the server: %v", err)
	}
}
