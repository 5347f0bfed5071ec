//go:build vm && linux

package watch

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// seen is the JSON of an event.
type seen struct {
	PID                        int
	Process, Node, Call, Errno string
	Duration                   int64 `json:"duration_ns"`
	MAD                        struct{ Bytes string }
}

type tracer struct {
	*exec.Cmd
	stdout bytes.Buffer
	stderr *bufio.Reader
}

func startTracer(t *testing.T, args ...string) *tracer {
	tr := &tracer{Cmd: exec.CommandContext(t.Context(), os.Getenv("DOORBELL"), append([]string{"trace", "--json"}, args...)...)}
	tr.Stdout = &tr.stdout
	pipe, err := tr.StderrPipe()
	if err != nil || tr.Start() != nil {
		t.Fatal("cannot start $DOORBELL", err)
	}
	tr.stderr = bufio.NewReader(pipe)
	if line, _ := tr.stderr.ReadString('\n'); !strings.HasPrefix(line, "Watching") {
		rest, _ := io.ReadAll(tr.stderr)
		t.Fatalf("%s%s", line, rest)
	}
	return tr
}

func (tr *tracer) stop(t *testing.T) (events []seen, notes string) {
	_ = tr.Process.Signal(os.Interrupt)
	rest, _ := io.ReadAll(tr.stderr)
	if err := tr.Wait(); err != nil {
		t.Fatalf("%v: %s", err, rest)
	}
	for line := range bytes.Lines(tr.stdout.Bytes()) {
		var e seen
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		}
		events = append(events, e)
	}
	return events, string(rest)
}

func stockPingpong(t *testing.T) {
	const script = `ibv_rc_pingpong -d rxe0 -g 1 -n 5 -p 18611 &
		for try in $(seq 50); do grep -qi :48B3 /proc/net/tcp /proc/net/tcp6 && break; sleep 0.2; done
		ibv_rc_pingpong -d rxe1 -g 1 -n 5 -p 18611 192.0.2.1 && wait $!`
	if out, err := exec.CommandContext(t.Context(), "sh", "-c", script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// exchangeMAD sends a request of several RMPP segments from rxe0 to rxe1.
func exchangeMAD(t *testing.T) mad.Message {
	const class, oui = 0x30, 0x001405
	agent := func(device string, methods ...mad.Method) *umad.Agent {
		port, err := umad.Open(host.Local(), umad.Config{Device: device, Port: 1})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { port.Close() })
		a, err := port.Register(umad.AgentConfig{Class: class, OUI: oui, Methods: methods})
		if err != nil {
			t.Fatal(err)
		}
		return a
	}
	client, server := agent("rxe0"), agent("rxe1", mad.Send)
	request := make(mad.Message, 1000)
	request.Init(class, mad.Send, 0x55, 0)
	for i := range request.Data() {
		request.Data()[i] = byte(i)
	}
	gid, _ := ib.ParseGID("2001:db8::2")
	if err := client.Send(umad.Address{GID: gid, GIDIndex: 2}, request); err != nil {
		t.Fatal(err)
	}
	if _, _, err := server.Receive(t.Context()); err != nil {
		t.Fatal(err)
	}
	return request
}

// refusedCalls makes ALLOC_PD calls, which fail on a file that has no context.
func refusedCalls(t *testing.T, n int) {
	file, err := os.OpenFile("/dev/infiniband/uverbs0", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for range n {
		if _, err := file.Write([]byte{0: 3, 4: 4, 6: 1, 15: 0}); err == nil {
			t.Fatal("ALLOC_PD needs no context")
		}
	}
}

func TestVMTrace(t *testing.T) {
	capture := filepath.Join(t.TempDir(), "mads.pcap")
	everyone := startTracer(t, "--capture", capture)
	onlyUs := startTracer(t, "--pid", fmt.Sprint(os.Getpid()), "--buffer", "1")
	stockPingpong(t)
	request := exchangeMAD(t)
	refusedCalls(t, 1)

	events, notes := everyone.stop(t)
	count := map[string]int{}
	for _, e := range events {
		count[strings.TrimSpace(strings.Join([]string{e.Process, e.Node, e.Call, e.Errno}, " "))]++
		if e.Duration <= 0 {
			t.Errorf("no duration: %+v", e)
		}
		if m, _ := hex.DecodeString(e.MAD.Bytes); len(m) > 0 && !bytes.Equal(mad.Message(m).Data(), request.Data()) {
			t.Errorf("%s: the MAD is not whole: %x", e.Call, m)
		}
	}
	us := filepath.Base(os.Args[0])
	for what, want := range map[string]int{
		"ibv_rc_pingpong uverbs0 REG_MR": 1, "ibv_rc_pingpong uverbs1 QP_CREATE": 1,
		"ibv_rc_pingpong uverbs0 MODIFY_QP": 3, "ibv_rc_pingpong uverbs1 POST_SEND": 5,
		us + " umad0 send": 1, us + " umad1 receive": 1, us + " uverbs0 ALLOC_PD EINVAL": 1,
	} {
		if count[what] != want {
			t.Errorf("%s: seen %d times, want %d, in %v", what, count[what], want, count)
		}
	}
	if !strings.Contains(notes, ", 0 lost") {
		t.Errorf("notes: %s", notes)
	}

	file, err := os.Open(capture)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	segments := 0
	for f, err := range packet.Read(file) {
		segments++
		if err != nil || f.Decode().Layer(packet.LayerTypeMAD) == nil {
			t.Errorf("captured %v: %v", f, err)
		}
	}
	if segments != 2*5 {
		t.Errorf("captured %d segments, want 5 each way", segments)
	}

	// While the tracer is stopped, its buffer overflows.
	const flood = 2500
	_ = onlyUs.Process.Signal(syscall.SIGSTOP)
	refusedCalls(t, flood)
	_ = onlyUs.Process.Signal(syscall.SIGCONT)
	events, notes = onlyUs.stop(t)
	if slices.ContainsFunc(events, func(e seen) bool { return e.PID != os.Getpid() }) {
		t.Error("--pid showed another process")
	}
	if lost := flood + 3 - len(events); lost <= 0 || !strings.Contains(notes, fmt.Sprintf(", %d lost", lost)) {
		t.Errorf("%d events shown, and notes: %s", len(events), notes)
	}
}

func TestVMTraceNeedsPrivilege(t *testing.T) {
	binary, err := os.Open(os.Getenv("DOORBELL")) // its folder is closed to other users
	if err != nil {
		t.Fatal(err)
	}
	defer binary.Close()
	cmd := exec.CommandContext(t.Context(), "/proc/self/fd/3", "trace")
	cmd.ExtraFiles = []*os.File{binary}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 1 || !bytes.Contains(out, []byte("CAP_SYS_ADMIN; run as root")) {
		t.Errorf("%v: %s", err, out)
	}
}
