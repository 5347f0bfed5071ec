//go:build vm && linux

package measure

import (
	"bufio"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"
)

func TestVMMeasureBetweenTwoProcesses(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	server := exec.CommandContext(ctx, os.Getenv("DOORBELL"), "qos", "measure", "-d", "rxe1")
	notes, err := server.StderrPipe()
	if err != nil || server.Start() != nil {
		t.Fatal("cannot start the server: ", err)
	}
	if line, err := bufio.NewReader(notes).ReadString('\n'); err != nil {
		t.Fatalf("the server said %q: %v", line, err)
	}
	client := exec.CommandContext(ctx, os.Getenv("DOORBELL"), "qos", "measure", "-d", "rxe0", "--sl=0,3", "--json", "127.0.0.1")
	client.Stderr = os.Stderr
	out, err := client.Output()
	var r report
	if err != nil || json.Unmarshal(out, &r) != nil || len(r.Flows) != 2 {
		t.Fatalf("%v: %s", err, out)
	}
	for _, f := range r.Flows {
		if f.Gbps == 0 || f.VL != nil || r.Modelled {
			t.Errorf("%s", out)
		}
	}
	if err := server.Wait(); err != nil {
		t.Errorf("server: %v", err)
	}
}
