package job

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// pipes is a host with one listener, which its every dial reaches.
type pipes struct {
	host.Base
	net.Listener
	dialled chan net.Conn
}

func (h pipes) Listen(context.Context, string) (net.Listener, error) { return h, nil }

func (h pipes) Dial(context.Context, string) (net.Conn, error) {
	near, far := net.Pipe()
	h.dialled <- far
	return near, nil
}

func (h pipes) Accept() (net.Conn, error) {
	if conn, ok := <-h.dialled; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (h pipes) Close() error {
	close(h.dialled)
	return nil
}

// recite sends a greeting, and once that is answered the rest. Then it falls silent.
func recite(conn net.Conn, greeting, rest []byte) {
	go func() { _, _ = io.Copy(io.Discard, conn) }()
	_, _ = conn.Write(append(slices.Clip(greeting), '\n'))
	time.Sleep(time.Millisecond)
	_, _ = conn.Write(rest)
}

func rankOfThree(rank int) *Job {
	return &Job{Rank: rank, Size: 3, ID: "7", Terms: map[string]string{"pattern": "ring"}, Port: FirstPort, Timeout: time.Second}
}

// FuzzPeer has a rank or a leader send any greeting, and then any bytes.
func FuzzPeer(f *testing.F) {
	const messages = "\n{\"survey\":true}\r\n\n[1,2]\n{\"cut\":"
	for rank := range 4 {
		greeting, _ := json.Marshal(rankOfThree(rank).hello())
		f.Add(true, greeting, []byte(messages))
		f.Add(true, bytes.Replace(greeting, []byte("ring"), []byte("pairs"), 1), []byte{})
	}
	f.Add(true, []byte("GET / HTTP/1.1\r\n"), []byte{})
	f.Add(false, []byte(`{"protocol":"`+protocol+`"}`), []byte(messages+"\n{}\n"))
	f.Add(false, []byte(`{"protocol":"x","other_job":true,"refusal":"`+strings.Repeat("no ", 1000)+`"}`), []byte{})
	f.Add(false, []byte("SSH-2.0-OpenSSH_9.2"), []byte{})
	f.Fuzz(func(t *testing.T, byRank bool, greeting, rest []byte) {
		greeting, _, _ = bytes.Cut(greeting, []byte("\n"))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		synctest.Test(t, func(t *testing.T) {
			start, h := time.Now(), pipes{dialled: make(chan net.Conn)}
			if byRank {
				leadStranger(t, h, greeting, rest)
			} else {
				joinStranger(t, h, greeting, rest)
			}
			if took := time.Since(start); took > 10*time.Second {
				t.Errorf("a timeout of 1s took %v", took)
			}
			time.Sleep(time.Second) // for recite
		})
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > uint64(1<<20+1024*(len(greeting)+len(rest))) {
			t.Errorf("%d bytes from the peer cost %d", len(greeting)+len(rest), after.TotalAlloc-before.TotalAlloc)
		}
	})
}

// leadStranger requires that only a true rank 2 gets in beside rank 1.
func leadStranger(t *testing.T, h pipes, greeting, rest []byte) {
	door, err := rankOfThree(0).Open(t.Context(), h, func(err error) { checkLength(t, err) })
	if err != nil {
		t.Fatal(err)
	}
	defer door.Close(nil)
	honest, err := rankOfThree(1).Join(t.Context(), h, "leader")
	if err != nil {
		t.Fatal(err)
	}
	defer honest.Close()
	conn, _ := h.Dial(t.Context(), "")
	go recite(conn, greeting, rest)
	links := door.Gather(t.Context(), func(int) {})

	var said hello
	want, genuine := []int{1}, rankOfThree(2).hello()
	first := json.NewDecoder(io.LimitReader(bytes.NewReader(slices.Concat(greeting, []byte("\n"), rest)), longestHello))
	if first.Decode(&said) == nil && said.Protocol == protocol && said.Job == genuine.Job && said.Rank == 2 && said.Size == 3 && said.Terms["pattern"] == "ring" {
		want = append(want, 2)
	}
	if got := slices.Sorted(maps.Keys(links)); !slices.Equal(got, want) {
		t.Fatalf("the leader let in the ranks %v; want %v", got, want)
	}
	if link := links[2]; link != nil && first.InputOffset() == int64(len(greeting)) {
		checkMessages(t, link, rest)
	}
	var message string
	if honest.Send("alive"); links[1].Receive(t.Context(), &message) != nil || message != "alive" {
		t.Errorf("the other rank's link has suffered: %v", links[1].Err())
	}
}

func joinStranger(t *testing.T, h pipes, greeting, rest []byte) {
	defer h.Close()
	go func() {
		for conn := range h.dialled {
			go recite(conn, greeting, rest)
		}
	}()
	link, err := rankOfThree(1).Join(t.Context(), h, "leader")
	if len(bytes.TrimSuffix(greeting, []byte("\r"))) == 0 { // that is a heartbeat, and the answer is among the rest
		if err == nil {
			link.Close()
		}
		return
	}
	var said welcome
	if want := json.Unmarshal(greeting, &said) == nil && said.Protocol != "" && said.Refusal == ""; want != (err == nil) {
		t.Fatalf("joining gives %v", err)
	}
	if err != nil {
		checkLength(t, err)
		return
	}
	checkMessages(t, link, rest)
}

// checkMessages requires the link to give each whole line up to the first that is no JSON, and then to be lost.
func checkMessages(t *testing.T, link *Link, sent []byte) {
	for line := range bytes.Lines(sent) {
		if string(line) == "\n" || string(line) == "\r\n" {
			continue
		}
		if !json.Valid(line) || line[len(line)-1] != '\n' {
			break
		}
		var got json.RawMessage
		if err := link.Receive(t.Context(), &got); err != nil || !bytes.Equal(got, bytes.TrimSpace(line)) {
			t.Fatalf("%q came as %q (%v)", line, got, err)
		}
	}
	if err := link.Receive(t.Context(), new(json.RawMessage)); !errors.Is(err, ErrLost) {
		t.Errorf("after the last message the link gives %v", err)
	}
}

func checkLength(t *testing.T, err error) {
	if len([]rune(err.Error())) > 1000 {
		t.Errorf("the peer's words make an error of %d bytes", len(err.Error()))
	}
}
