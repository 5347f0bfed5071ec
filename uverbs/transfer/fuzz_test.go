package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// forger is a host that sends a forgery in the place of its first line that holds the mark.
// An @ in the forgery stands for that line without its closing brace, and of two like JSON keys the last counts.
type forger struct {
	*sim.Host
	mark, forgery string
	done          atomic.Bool
}

type forgedConn struct {
	net.Conn
	by *forger
}

type forgedListener struct {
	net.Listener
	by *forger
}

func (h *forger) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := h.Host.Dial(ctx, address)
	return forgedConn{conn, h}, err
}

func (h *forger) Listen(ctx context.Context, address string) (net.Listener, error) {
	listener, err := h.Host.Listen(ctx, address)
	return forgedListener{listener, h}, err
}

func (l forgedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return forgedConn{conn, l.by}, err
}

func (c forgedConn) Write(p []byte) (int, error) {
	var sent []byte
	for line := range strings.Lines(string(p)) {
		if strings.Contains(line, c.by.mark) && !c.by.done.Swap(true) {
			line = strings.Replace(c.by.forgery, "@", strings.TrimSuffix(line, "}\n"), 2)
		}
		sent = append(sent, line...)
	}
	_, err := c.Conn.Write(sent)
	return len(p), err
}

// FuzzPeer has the dialler or the listener forge one message of a whole session. It also reads the forgery as a descriptor.
func FuzzPeer(f *testing.F) {
	const dialler, listener = true, false
	const endpoint = `"lid=0x1 gid=fe80::1 qpn=0x123 psn=0x0 mtu=4096 pkey=0xffff qkey=0x0 reads=1"`
	f.Add(dialler, "hello", "GET / HTTP/1.1\r\n\r\n")
	f.Add(dialler, "hello", `@,"version":2,"nonce":""}`+"\n")
	f.Add(dialler, "proof", `@,"proof":"AAAA","link":0}`+"\n")
	f.Add(dialler, "open", `@,"rail":1,"lane":7,"endpoints":[`+endpoint+"]}\n@}\n")
	f.Add(dialler, "open", `@,"rail":-1}`+"\n")
	f.Add(dialler, "lookup", `{"kind":"close","lane":3}`+"\n"+`@,"buffer":2}`+"\n")
	f.Add(dialler, "notice", `@,"data":"`+strings.Repeat("AAAA", transfer.MaxNotice/3+1)+`"}`+"\n")
	f.Add(dialler, "reply", "")
	f.Add(listener, "hello", `{"kind":"reply","refusal":"\u001b[2J"}`+"\n")
	f.Add(listener, "welcome", `@,"engine":0,"rails":[{"device":"a","kind":"","up":true,"gbps":1e308},{"up":true,"gbps":-1},{}]}`+"\n")
	f.Add(listener, "endpoints", `@,"endpoints":[`+endpoint+","+endpoint+`],"keys":["addr=0x1000 key=0x1 len=1"]}`+"\n")
	f.Add(listener, "placement", `@,"size":-1,"read_only":true}`+"\n")
	f.Add(listener, "placement", `@}`+"\n"+`@,"placement":"/wE="}`+"\n"+`{"kind":"rails","rails":[{"up":true},{"up":false}]}`+"\n")
	f.Add(listener, "placement", `@}`+"\n"+`{"kind":"revoke","buffer":1,"call":1}`+"\n"+`{"kind":"bye"}`+"\n")
	f.Add(listener, "revoke", `{"kind":"reply","call":4,"refusal":"busy"}`)
	f.Add(listener, "no line", " Engine=5F3A91C7  buffer=1 len=200000\r\n")
	f.Fuzz(func(t *testing.T, byDialler bool, mark, forgery string) {
		var d, again transfer.Descriptor
		if err := d.UnmarshalText([]byte(forgery)); err != nil {
			wantError(t, err, transfer.ErrInvalid)
		} else if err := again.UnmarshalText([]byte(d.String())); err != nil || again != d || d.Len() < 0 {
			t.Fatalf("the descriptor %v comes back as %v (%v)", d, again, err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		bubble(t, "rail:2x2", sim.Config{}, func(r *rig) {
			r.fabric.SetChecks(sim.CheckLeaks) // a forged endpoint or key is misuse
			near, far := &forger{Host: r.near, mark: mark, forgery: forgery}, &forger{Host: r.far, mark: mark, forgery: forgery}
			near.done.Store(!byDialler)
			far.done.Store(byDialler)
			r.client = newEngine(r, near, transfer.Config{Secret: secret, Timeout: time.Second})
			r.server = newEngine(r, far, transfer.Config{Listen: ":7000", Secret: secret, Timeout: time.Second})
			r.endure(d)

			near.done.Store(true)
			far.done.Store(true)
			r.connect()
			r.copies(try(r.server.Register(make([]byte, 4096)))(r), try(r.client.Register(random(4096, 2)))(r))
		})
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > uint64(64<<20+4096*len(forgery)) {
			t.Errorf("%d bytes from the peer cost %d", len(forgery), after.TotalAlloc-before.TotalAlloc)
		}
	})
}

// endure makes every kind of call. Any may fail, but each must end by itself and keep to its own memory.
func (r *rig) endure(stranger transfer.Descriptor) {
	const size, margin = 70_000, 1000 // of two slices
	local, remote := r.buffers(size)
	fixed := try(r.server.RegisterReadOnly(random(size, 3)))(r)
	inner := transfer.Range{Local: margin, Remote: margin, Len: size - 2*margin}
	ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
	defer cancel()
	peer, err := r.client.Dial(ctx, r.address())
	if err == nil {
		err = errors.Join(
			peer.Write(ctx, remote.Descriptor(), local, inner), peer.Notify(ctx, remote.Descriptor(), []byte("written")),
			peer.Write(ctx, fixed.Descriptor(), local, inner), peer.Read(ctx, local, fixed.Descriptor(), inner),
			peer.Read(ctx, local, stranger, inner), remote.Close(), peer.Close(),
		)
	}
	if ctx.Err() != nil {
		r.Errorf("the calls took a minute: %v", err)
	}
	if err != nil && strings.ContainsAny(err.Error(), "\x1b\r") {
		r.Errorf("the peer's text is raw in %q", err)
	}
	was := random(size, 1)
	copy(was[margin:], local.Bytes()[margin:size-margin])
	if !bytes.Equal(local.Bytes(), was) || !bytes.Equal(fixed.Bytes(), random(size, 3)) {
		r.Error("memory has changed outside the range, or in a read-only buffer")
	}
	for cancel(); ; {
		notice, err := r.server.NextNotice(ctx)
		if err != nil {
			return
		}
		if len(notice.Message) > transfer.MaxNotice || notice.Buffer != remote && notice.Buffer != fixed {
			r.Errorf("a notice has %d bytes, and is about %v", len(notice.Message), notice.Buffer)
		}
	}
}
