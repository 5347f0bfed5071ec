package cm_test

import (
	"context"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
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

// These tests play a stream's dialler by hand, from docs/stream-protocol.md.

type greeting struct {
	Magic            [4]byte
	Version, Purpose uint8
}

type hello struct {
	Greeting   greeting
	ResumePort uint16
	Buffer     uint32
	PublicKey  [32]byte
}

type resumeRequest struct {
	Greeting    greeting
	_           uint16
	Link        uint64
	Stream, Tag [16]byte
}

type status struct {
	Flags, Messages       uint32
	Received, Taken, Read uint64
	Addr                  uint64
	Key, Size             uint32
}

const (
	bufferSize = 4096

	purposeOpen, purposeResume, purposeKnown, purposeUnknown = 0, 1, 3, 4
	toLarge, backlog, finished, closed                       = 1, 4, 16, 32
)

func greet(purpose uint8) greeting { return greeting{[4]byte([]byte("DBST")), 2, purpose} }

func wire(v any) []byte { return must(binary.Append(nil, binary.BigEndian, v)) }

func unwire[T any](b []byte) (v T) {
	must(binary.Decode(b, binary.BigEndian, &v))
	return v
}

func newHello() (hello, *ecdh.PrivateKey) {
	key := must(ecdh.X25519().GenerateKey(rand.Reader))
	return hello{greet(purposeOpen), 9, bufferSize, [32]byte(key.PublicKey().Bytes())}, key
}

// handmade is a raw connection to a stream.
type handmade struct {
	end
	rig      rig
	conn     *cm.Conn
	theirs   status // the first on the link
	stream   *cm.Stream
	resumeAt string
	secret   []byte
}

// dialByHand also listens on the port of its hello and never answers there, so the stream waits to be resumed.
func dialByHand(r rig) (h *handmade, closeAll func()) {
	ctx := context.Background()
	l := must(cm.ListenStream(ctx, r.server, ":7", cm.StreamConfig{Buffer: bufferSize}))
	defer l.Close()
	silent := must(cm.Listen(ctx, r.client, ":9", cm.Config{}))
	ours, key := newHello()
	h = &handmade{rig: r, conn: must(cm.Dial(ctx, r.client, "host0:7", cm.Config{PrivateData: wire(ours)}))}
	theirs := unwire[hello](h.conn.PrivateData)
	shared := must(key.ECDH(must(ecdh.X25519().NewPublicKey(theirs.PublicKey[:]))))
	h.secret, h.resumeAt = must(hkdf.Key(sha256.New, shared, nil, "doorbell stream 2", 48)), r.at(theirs.ResumePort)
	h.end, h.stream = endOf(h.conn), must(l.Accept()).(*cm.Stream)
	h.awaitStatus()
	return h, func() { h.conn.Close(); h.stream.Close(); silent.Close() }
}

func (h *handmade) awaitStatus() {
	for range 100 {
		must(0, h.qp.Recv(7, h.mr.Slice(0, 64)))
	}
	for c := make([]uverbs.Completion, 1); c[0].ID != 7; {
		must(h.cq.Wait(context.Background(), c))
	}
	h.theirs = unwire[status](h.mr.Bytes())
}

func (h *handmade) sign(label string, link uint64, nonce []byte) []byte {
	mac := hmac.New(sha256.New, h.secret[16:])
	mac.Write(binary.BigEndian.AppendUint64([]byte(label), link))
	mac.Write(nonce)
	return mac.Sum(nil)[:16]
}

func (h *handmade) request(link uint64) resumeRequest {
	return resumeRequest{Greeting: greet(purposeResume), Link: link, Stream: [16]byte(h.secret), Tag: [16]byte(h.sign("resume", link, make([]byte, 16)))}
}

// ask moves to a new link, if the request is accepted.
func (h *handmade) ask(request resumeRequest) error {
	conn, err := cm.Dial(context.Background(), h.rig.client, h.resumeAt, cm.Config{PrivateData: wire(request)})
	if err == nil {
		h.conn.Close()
		h.conn, h.end = conn, endOf(conn)
	}
	return err
}

// message is one work request of a handmade peer.
type message func(h *handmade) uverbs.Work

func access(op uverbs.Op, flags uint32, offset, size int) message {
	return func(h *handmade) uverbs.Work {
		w := uverbs.Work{Op: op, Imm: flags, Remote: uverbs.Remote{Addr: h.theirs.Addr + uint64(offset), Key: h.theirs.Key}}
		if size > 0 {
			w.Buffers = []uverbs.Buffer{h.mr.Slice(0, size)}
		}
		return w
	}
}

func data(offset, size int) message { return access(uverbs.OpWriteImm, 0, offset, size) }

func raw(b []byte) message {
	return func(*handmade) uverbs.Work { return uverbs.Work{Op: uverbs.OpSend, Inline: [][]byte{b}} }
}

func says(s status) message {
	if s.Size == 0 {
		s.Size = bufferSize
	}
	return raw(wire(s))
}

func (h *handmade) send(messages ...message) {
	for _, m := range messages {
		must(0, h.qp.Post(new(m(h))))
	}
}

func (h *handmade) write(offset int, text string) {
	w := data(offset, 0)(h)
	w.Inline = [][]byte{[]byte(text)}
	must(0, h.qp.Post(&w))
}

// resume takes the stream to a new link, as its real peer would.
func (h *handmade) resume(t *testing.T, link uint64) {
	check(t, h.ask(h.request(link)))
	nonce, tag := h.conn.PrivateData[8:24], h.conn.PrivateData[24:40]
	if !hmac.Equal(tag, h.sign("reply", link, nonce)) {
		t.Error("the reply has the wrong tag")
	}
	h.send(raw(h.sign("proof", link, nonce)), says(status{}))
	h.awaitStatus()
}

func TestPeerThatFollowsTheDocument(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		h, closeAll := dialByHand(r)
		defer closeAll()
		h.send(says(status{}))
		h.write(0, "ab")
		h.send(access(uverbs.OpWrite, 0, 0, 0))
		time.Sleep(time.Millisecond)
		if h.resume(t, 1); h.theirs.Received != 2 {
			t.Errorf("the status on the new link is %+v", h.theirs)
		}
		h.write(2, "c")
		h.send(says(status{Flags: finished}))
		wantAll(t, h.stream, []byte("abc"))
	})
}

func TestOnlyTheRealPeerResumes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		h, closeAll := dialByHand(r)
		defer closeAll()
		h.resume(t, 1)
		refused := func(what string, request resumeRequest, purpose uint8) {
			refusal, ok := errors.AsType[*cm.RefusedError](h.ask(request))
			if !ok || unwire[greeting](refusal.PrivateData) != greet(purpose) || h.conn.Err() != nil {
				t.Fatalf("%s gave %+v, and the link %v", what, refusal, h.conn.Err())
			}
		}
		renumbered, stranger := h.request(1), h.request(2)
		renumbered.Link++
		stranger.Stream[0]++
		refused("a replay", h.request(1), purposeKnown)
		refused("a replay with a new number", renumbered, purposeUnknown)
		refused("another stream's request", stranger, purposeUnknown)

		// Whoever replays a request that never arrived gets a link, but cannot meet the challenge.
		oldProof := raw(h.sign("proof", 1, h.conn.PrivateData[8:24]))
		for i, first := range []message{oldProof, says(status{Flags: finished}), access(uverbs.OpSend, 0, 0, 100)} {
			check(t, h.ask(h.request(uint64(2+i))))
			check(t, h.qp.Recv(7, h.mr.Slice(0, 64)))
			h.send(first, says(status{Flags: finished}))
			<-h.conn.Done()
			for c := h.next(t); ; c = h.next(t) {
				if c.ID == 7 && c.Status == uverbs.Success {
					t.Fatal("the stream spoke to an impostor")
				} else if c.ID == 7 {
					break
				}
			}
		}

		h.resume(t, 9)
		h.write(0, "still mine")
		h.send(says(status{Flags: finished}))
		wantAll(t, h.stream, []byte("still mine"))
	})
}

func TestPeerThatBreaksTheProtocol(t *testing.T) {
	first := says(status{})
	for name, c := range map[string]struct {
		messages []message
		readable int
	}{
		"data before a status":   {[]message{data(0, 1)}, 0},
		"a short status":         {[]message{raw([]byte("x")), first, data(0, 1)}, 0},
		"a long send":            {[]message{access(uverbs.OpSend, 0, 0, 100)}, 0},
		"an unknown flag":        {[]message{says(status{Flags: 1 << 20})}, 0},
		"closed, not finished":   {[]message{says(status{Flags: closed})}, 0},
		"a tiny ring":            {[]message{says(status{Size: 1})}, 0},
		"bytes never sent":       {[]message{says(status{Received: 1})}, 0},
		"bytes never sent later": {[]message{first, says(status{Received: 1})}, 0},
		"a negative position":    {[]message{says(status{Read: 1 << 63})}, 0},
		"messages never sent":    {[]message{says(status{Messages: 2})}, 0},
		"empty data":             {[]message{first, data(0, 0)}, 0},
		"a ring never offered":   {[]message{first, access(uverbs.OpWriteImm, toLarge, 0, 1)}, 0},
		"more than the buffer":   {[]message{first, data(0, bufferSize), data(bufferSize, 1)}, bufferSize},
		"past the ring":          {[]message{first, data(1<<20, 2)}, 0},
		"before the ring":        {[]message{first, data(-1, 2)}, 0},
	} {
		virtually(t, name, func(t *testing.T) {
			_, r := simulated(t, "pair")
			h, closeAll := dialByHand(r)
			defer closeAll()
			h.send(c.messages...)
			<-h.conn.Done()
			got, err := io.ReadAll(h.stream)
			if wantError(t, err, cm.ErrProtocol); len(got) != c.readable {
				t.Errorf("the stream read %d bytes", len(got))
			}
		})
	}
}

func TestPeerCannotReadTheRing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		h, closeAll := dialByHand(r)
		defer closeAll()
		h.send(access(uverbs.OpRead, 0, 0, 8))
		wantError(t, h.next(t).Err(), uverbs.RemoteAccessError)
	})
}

func TestPeerThatSendsAnything(t *testing.T) {
	seeded(t, func(t *rapid.T) {
		f := must(sim.New(sim.Config{}))
		defer f.Close()
		h, closeAll := dialByHand(rigOf(f))
		defer closeAll()
		must(h.stream.Write(make([]byte, rapid.IntRange(0, bufferSize).Draw(t, "written"))))
		landing := h.mr.Remote()
		claimed, got := 0, 0
		// A peer that writes without room races with a Read for the ring's bytes, as
		// the race detector would rightly say. So the stream is read between bursts.
		read := func(wait time.Duration) error {
			time.Sleep(10 * time.Millisecond)
			synctest.Wait()
			must(0, h.stream.SetReadDeadline(time.Now().Add(wait)))
			b, err := io.ReadAll(h.stream)
			got += len(b)
			return err
		}
		ended := func(err error) bool {
			return err == nil || errors.Is(err, cm.ErrProtocol) || errors.Is(err, syscall.ETIMEDOUT)
		}
		h.send(says(status{Addr: landing.Addr, Key: landing.Key}))
		for range rapid.IntRange(1, 60).Draw(t, "messages") {
			size, flags := rapid.IntRange(1, bufferSize/2).Draw(t, "size"), uint32(backlog)
			m := access(uverbs.OpWriteImm, flags, 0, size)
			switch count := rapid.Uint64Range(0, bufferSize); rapid.IntRange(0, 9).Draw(t, "kind") {
			case 8:
				m = access(uverbs.OpWriteImm, rapid.Uint32().Draw(t, "flags"), rapid.IntRange(-8, 2*bufferSize).Draw(t, "offset"), size)
			case 9:
				m = says(status{
					Flags: rapid.Uint32Range(0, 63).Draw(t, "flags"), Messages: rapid.Uint32Range(0, 3).Draw(t, "messages"),
					Received: count.Draw(t, "received"), Taken: count.Draw(t, "taken"), Read: count.Draw(t, "read"),
					Addr: landing.Addr, Key: landing.Key, Size: uint32(bufferSize + count.Draw(t, "ring")),
				})
			}
			claimed += size
			h.send(m)
			time.Sleep(time.Duration(rapid.IntRange(0, 5000).Draw(t, "pause")))
			if rapid.IntRange(0, 3).Draw(t, "goes on") < 3 {
				if err := read(time.Millisecond); !ended(err) && !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Fatalf("the stream gave %v", err)
				}
			}
		}
		h.conn.Close()
		if err := read(time.Hour); got > claimed || !ended(err) {
			t.Fatalf("of %d bytes the stream read %d, and then gave %v", claimed, got, err)
		}
	})
}

func TestBadHello(t *testing.T) {
	good, _ := newHello()
	spoiled := func(spoil func(*hello)) []byte {
		h := good
		spoil(&h)
		return wire(h)
	}
	for says, hello := range map[string][]byte{
		"not a stream":         spoiled(func(h *hello) { h.Greeting.Magic[0] = 'X' }),
		"speaks version 1":     []byte("DBST\x01\x00\x00\x38\x00\x04\x00\x00\x00\x10\x00\x01\x00\x00\x00\x01\x00\x00\x00\x00"),
		"has purpose 1":        spoiled(func(h *hello) { h.Greeting.Purpose = purposeResume }),
		"buffer of 0 bytes":    spoiled(func(h *hello) { h.Buffer = 0 }),
		"buffer of 4294963200": spoiled(func(h *hello) { h.Buffer = 1<<32 - 4096 }),
		"public key":           spoiled(func(h *hello) { h.PublicKey = [32]byte{} }),
	} {
		virtually(t, says, func(t *testing.T) {
			_, r := simulated(t, "pair")
			owned(t, must(cm.ListenStream(t.Context(), r.server, ":7", cm.StreamConfig{})))
			_, err := cm.Dial(t.Context(), r.client, "host0:7", cm.Config{PrivateData: hello})
			// A dialler of version 1 reads the first five bytes, and gives ErrProtocol.
			if e, ok := errors.AsType[*cm.RefusedError](err); !ok || string(e.PrivateData) != padded("DBST\x02\x04", cm.MaxRejectData) {
				t.Errorf("the listener's answer was %v", err)
			}

			l, address := r.listen(t, cm.Config{PrivateData: hello})
			accepted := start(func() (*cm.Conn, error) { return l.Accept(t.Context()) })
			_, err = cm.DialStream(t.Context(), r.client, address, cm.StreamConfig{})
			wantError(t, err, cm.ErrProtocol, says)
			owned(t, must(accepted()))
		})
	}
}

func TestListenerOfVersion1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		l, address := r.listen(t, cm.Config{})
		dialed := start(func() (*cm.Stream, error) { return cm.DialStream(t.Context(), r.client, address, cm.StreamConfig{}) })
		check(t, must(l.Next(t.Context())).Reject([]byte("DBST\x01\x00")))
		_, err := dialed()
		wantError(t, err, syscall.ECONNREFUSED)
		wantError(t, err, cm.ErrProtocol, "speaks version 1, and this end version 2")
	})
}
