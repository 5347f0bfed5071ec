package cm_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// These tests play a stream's peer by hand, from docs/stream-protocol.md.

type hello struct {
	Magic      [4]byte
	Version, _ uint8
	Receives   uint16
	Ring, Key  uint32
	Addr       uint64
}

const (
	ringSize               = 4096
	data, credit, fin, bad = 0 << 30, 1 << 30, 2 << 30, 3 << 30
)

var goodHello = hello{Magic: [4]byte([]byte("DBST")), Version: 1, Receives: 2, Ring: ringSize}

func (h hello) bytes() []byte { return must(binary.Append(nil, binary.BigEndian, h)) }

// handmade is a raw connection to a stream.
type handmade struct {
	end
	conn   *cm.Conn
	ring   uverbs.Remote
	stream *cm.Stream
}

func dialByHand(r rig) (h handmade, closeAll func()) {
	ctx := context.Background()
	l := must(cm.ListenStream(ctx, r.server, ":7", cm.StreamConfig{Buffer: ringSize}))
	defer l.Close()
	h.conn = must(cm.Dial(ctx, r.client, "host0:7", cm.Config{PrivateData: goodHello.bytes()}))
	h.end, h.stream = endOf(h.conn), must(l.Accept()).(*cm.Stream)
	var theirs hello
	must(binary.Decode(h.conn.PrivateData, binary.BigEndian, &theirs))
	h.ring = uverbs.Remote{Addr: theirs.Addr, Key: theirs.Key}
	for range 64 {
		must(0, h.qp.Recv(0))
	}
	return h, func() { h.stream.Close(); h.conn.Close() }
}

// message is one work request of a handmade peer.
type message struct {
	op           uverbs.Op
	imm          uint32
	offset, size int
}

func (h handmade) send(m message) error {
	w := uverbs.Work{Op: m.op, Imm: m.imm, Remote: h.ring}
	w.Remote.Addr += uint64(m.offset)
	if m.size > 0 {
		w.Buffers = []uverbs.Buffer{h.mr.Slice(0, m.size)}
	}
	return h.qp.Post(&w)
}

func TestPeerThatFollowsTheDocument(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		h, closeAll := dialByHand(r)
		defer closeAll()
		copy(h.mr.Bytes(), "ab")
		for _, m := range []message{{uverbs.OpWriteImm, data, 0, 2}, {uverbs.OpWrite, 0, 0, 0}, {uverbs.OpWriteImm, data, 2, 1}, {uverbs.OpWriteImm, fin, 3, 0}} {
			check(t, h.send(m))
		}
		if got := string(must(io.ReadAll(h.stream))); got != "aba" {
			t.Errorf("the stream read %q", got)
		}
	})
}

func TestPeerThatBreaksTheProtocol(t *testing.T) {
	const write = uverbs.OpWriteImm
	for name, c := range map[string]struct {
		messages []message
		want     error
		readable int
	}{
		"a send":               {[]message{{uverbs.OpSendImm, data, 0, 0}}, cm.ErrProtocol, 0},
		"a long send":          {[]message{{uverbs.OpSend, 0, 0, 100}}, cm.ErrProtocol, 0},
		"an unknown kind":      {[]message{{write, bad, 0, 0}, {write, data, 0, 1}}, cm.ErrProtocol, 0},
		"empty data":           {[]message{{write, data, 0, 0}}, cm.ErrProtocol, 0},
		"credit with data":     {[]message{{write, credit, 0, 1}}, cm.ErrProtocol, 0},
		"bytes never used":     {[]message{{write, credit | 1, 0, 0}}, cm.ErrProtocol, 0},
		"receives never used":  {[]message{{write, credit | 1<<20, 0, 0}}, cm.ErrProtocol, 0},
		"more than its credit": {[]message{{write, data, 0, ringSize}, {write, data, 0, 1}}, cm.ErrProtocol, ringSize},
		"past the ring":        {[]message{{write, data, ringSize - 1, 2}}, cm.ErrProtocol, 0},
		"before the ring":      {[]message{{write, data, -1, 2}}, cm.ErrProtocol, 0},
		"a read of the ring":   {[]message{{uverbs.OpRead, 0, 0, 8}}, syscall.ECONNABORTED, 0},
	} {
		virtually(t, name, func(t *testing.T) {
			_, r := simulated(t, "pair")
			h, closeAll := dialByHand(r)
			defer closeAll()
			for _, m := range c.messages {
				check(t, h.send(m))
			}
			<-h.conn.Done()
			got, err := io.ReadAll(h.stream)
			if wantError(t, err, c.want); len(got) != c.readable {
				t.Errorf("the stream read %d bytes", len(got))
			}
		})
	}
}

func TestPeerThatSendsAnything(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		f := must(sim.New(sim.Config{}))
		defer f.Close()
		h, closeAll := dialByHand(rigOf(f))
		defer closeAll()
		claimed, got := 0, 0
		// A peer that writes without credit races with a Read for the ring's bytes, as
		// the race detector would rightly say. So the stream is read between bursts.
		read := func() error {
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			must(0, h.stream.SetReadDeadline(time.Now().Add(time.Millisecond)))
			b, err := io.ReadAll(h.stream)
			got += len(b)
			return err
		}
		ended := func(err error) bool {
			return err == nil || errors.Is(err, cm.ErrProtocol) || errors.Is(err, syscall.ECONNABORTED) || errors.Is(err, syscall.ECONNRESET)
		}
		for range rapid.IntRange(1, 100).Draw(t, "messages") {
			m := message{uverbs.OpWriteImm, data, 0, rapid.IntRange(1, ringSize).Draw(t, "size")}
			if rapid.IntRange(0, 9).Draw(t, "wild") == 0 {
				m.imm, m.offset = rapid.Uint32().Draw(t, "immediate"), rapid.IntRange(-8, ringSize).Draw(t, "offset")
				m.size *= rapid.IntRange(0, 1).Draw(t, "has bytes")
			}
			claimed += m.size
			must(0, h.send(m))
			time.Sleep(time.Duration(rapid.IntRange(0, 5000).Draw(t, "pause")))
			if rapid.IntRange(0, 3).Draw(t, "goes on") < 3 {
				if err := read(); !ended(err) && !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Fatalf("the stream gave %v", err)
				}
			}
		}
		h.conn.Close()
		if err := read(); got > claimed || !ended(err) {
			t.Fatalf("of %d bytes the stream read %d, and then gave %v", claimed, got, err)
		}
	})
}

func TestBadHello(t *testing.T) {
	for says, spoil := range map[string]func(*hello){
		"not a stream":       func(h *hello) { h.Magic[0] = 'X' },
		"speaks version 2":   func(h *hello) { h.Version = 2 },
		"offers 0 receives":  func(h *hello) { h.Receives = 0 },
		"ring of 0 bytes":    func(h *hello) { h.Ring = 0 },
		"ring of 4294963200": func(h *hello) { h.Ring = 1<<32 - 4096 },
	} {
		virtually(t, says, func(t *testing.T) {
			_, r := simulated(t, "pair")
			spoiled := goodHello
			spoil(&spoiled)
			owned(t, must(cm.ListenStream(t.Context(), r.server, ":7", cm.StreamConfig{})))
			_, err := cm.Dial(t.Context(), r.client, "host0:7", cm.Config{PrivateData: spoiled.bytes()})
			if e, ok := errors.AsType[*cm.RefusedError](err); !ok || string(e.PrivateData) != padded("DBST\x01", cm.MaxRejectData) {
				t.Errorf("the listener's answer was %v", err)
			}

			l, address := r.listen(t, cm.Config{PrivateData: spoiled.bytes()})
			accepted := start(func() (*cm.Conn, error) { return l.Accept(t.Context()) })
			_, err = cm.DialStream(t.Context(), r.client, address, cm.StreamConfig{})
			wantError(t, err, cm.ErrProtocol, says)
			owned(t, must(accepted()))
		})
	}
}

func TestListenerOfAnotherVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		l, address := r.listen(t, cm.Config{})
		dialed := start(func() (*cm.Stream, error) { return cm.DialStream(t.Context(), r.client, address, cm.StreamConfig{}) })
		check(t, must(l.Next(t.Context())).Reject([]byte("DBST\x02")))
		_, err := dialed()
		wantError(t, err, syscall.ECONNREFUSED, "speaks version 2, and this end version 1")
	})
}
