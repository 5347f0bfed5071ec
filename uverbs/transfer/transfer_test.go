package transfer_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

func TestBatches(t *testing.T) {
	onEachCluster(t, func(r *rig) {
		local, remote := r.buffers(1 << 20)
		ranges := []transfer.Range{
			{Remote: 900_000, Len: 1}, {Local: 1 << 20, Remote: 1 << 20}, {Local: 7, Remote: 3, Len: 300_001},
			{Local: 500_000, Remote: 1<<20 - 65536, Len: 65536}, {},
		}
		want := make([]byte, 1<<20)
		for _, each := range ranges {
			copy(want[each.Remote:], local.Bytes()[each.Local:][:each.Len])
		}
		check(r, r.peer.WriteBatch(r.Context(), remote.Descriptor(), local, ranges))
		check(r, r.peer.WriteBatch(r.Context(), remote.Descriptor(), local, nil))
		if !bytes.Equal(remote.Bytes(), want) {
			r.Error("the write misplaced bytes")
		}
		check(r, r.peer.Read(r.Context(), local, remote.Descriptor(), transfer.Range{Len: 1 << 20}))
		if !bytes.Equal(local.Bytes(), want) {
			r.Error("the read misplaced bytes")
		}
	})
}

func TestBadRequestsSendNothing(t *testing.T) {
	connected(t, "pair", func(r *rig) {
		local, remote := r.buffers(100)
		d := remote.Descriptor()
		frozen := try(r.server.RegisterReadOnly(random(100, 2)))(r)
		ownFrozen := try(r.client.RegisterReadOnly(make([]byte, 100)))(r)
		closed := try(r.client.Register(make([]byte, 100)))(r)
		check(r, closed.Close())
		edited := func(from, to string) (v transfer.Descriptor) {
			check(r, v.UnmarshalText([]byte(strings.Replace(d.String(), from, to, 1))))
			return v
		}
		time.Sleep(time.Second)
		sent := r.inject(sim.Drop(sim.Packets{Traffic: sim.DataTraffic}))
		for _, bad := range []struct {
			to     transfer.Descriptor
			from   *transfer.Buffer
			r      transfer.Range
			want   error
			phrase string
		}{
			{d, local, transfer.Range{Local: 1, Len: 100}, transfer.ErrInvalid, "range 1 has 100 bytes at offset 1, and the local buffer has 100"},
			{d, local, transfer.Range{Remote: 101}, transfer.ErrInvalid, "the peer's buffer has 100"},
			{d, local, transfer.Range{Remote: -1, Len: 1}, transfer.ErrInvalid, "offset -1"},
			{d, local, transfer.Range{Local: math.MaxInt, Len: 2}, transfer.ErrInvalid, "local buffer"},
			{d, local, transfer.Range{Len: -1}, transfer.ErrInvalid, "length of -1"},
			{d, nil, transfer.Range{}, transfer.ErrInvalid, "nil"},
			{d, remote, transfer.Range{}, transfer.ErrInvalid, "another engine's"},
			{d, closed, transfer.Range{}, uverbs.ErrClosed, "the buffer is closed"},
			{transfer.Descriptor{}, local, transfer.Range{}, transfer.ErrInvalid, "empty"},
			{frozen.Descriptor(), local, transfer.Range{}, transfer.ErrInvalid, "read-only"},
			{local.Descriptor(), local, transfer.Range{}, transfer.ErrStale, "another engine's"},
			{edited("len=100", "len=200"), local, transfer.Range{Remote: 150, Len: 1}, transfer.ErrInvalid, "says 200 bytes"},
			{edited("buffer=", "buffer=9"), local, transfer.Range{}, transfer.ErrStale, "closed the buffer"},
		} {
			wantError(r, r.peer.WriteBatch(r.Context(), bad.to, bad.from, []transfer.Range{{Len: 1}, bad.r}), bad.want, bad.phrase)
		}
		wantError(r, r.peer.Read(r.Context(), ownFrozen, d, transfer.Range{Len: 1}), transfer.ErrInvalid, "read-only")
		wantError(r, r.peer.Notify(r.Context(), d, make([]byte, transfer.MaxNotice+1)), transfer.ErrInvalid, "limit")
		if sent.Hits() > 0 {
			r.Errorf("%d packets were sent", sent.Hits())
		}
		sent.Stop()
		check(r, r.peer.Read(r.Context(), local, frozen.Descriptor(), transfer.Range{Len: 100}))
		r.copies(remote, ownFrozen)
	})
}

func TestDescriptorText(t *testing.T) {
	const text = "engine=5f3a91c7 buffer=12 len=4096"
	var d transfer.Descriptor
	for _, form := range []string{text, " " + strings.ToUpper(text) + "\r\n", strings.ReplaceAll(text, " ", " \t")} {
		if err := d.UnmarshalText([]byte(form)); err != nil || d.String() != text || d.Len() != 4096 {
			t.Errorf("%q gives %v (%v)", form, d, err)
		}
	}
	if got := string(try(json.Marshal(d))(t)); got != `"`+text+`"` {
		t.Errorf("its JSON is %s", got)
	}
	for _, bad := range []string{"", "engine=1 buffer=1", text + " more", text + "x", "engine=1 buffer=1 len=-1", "engine=1 buffer=1 len=99999999999999999999"} {
		wantError(t, d.UnmarshalText([]byte(bad)), transfer.ErrInvalid, "not a descriptor")
	}
}

func TestBadConfigs(t *testing.T) {
	bubble(t, "pair", sim.Config{}, func(r *rig) {
		_, err := transfer.New(r.Context(), r.far, transfer.Config{Listen: ":7000"})
		wantError(r, err, transfer.ErrInvalid, "Secret or Admit")
		_, err = transfer.New(r.Context(), r.far, transfer.Config{Devices: []string{"mlx5_0", "mlx5_7"}})
		wantError(r, err, uverbs.ErrNoDevice, "mlx5_7")
		_, err = transfer.New(r.Context(), host.Base{}, transfer.Config{})
		wantError(r, err, uverbs.ErrNoDevice)
		_, err = newEngine(r, r.near, transfer.Config{}).Dial(r.Context(), r.address())
		wantError(r, err, transfer.ErrUnreachable, "refused")
	})
}

func TestAdmission(t *testing.T) {
	bubble(t, "star:3", sim.Config{}, func(r *rig) {
		stranger := r.fabric.Host(2)
		admit := func(from net.Addr) bool { return !strings.HasPrefix(from.String(), stranger.Addr().String()+":") }
		r.server = newEngine(r, r.far, transfer.Config{Listen: ":7000", Secret: secret, Admit: admit})
		for _, wrong := range [][]byte{nil, []byte("guess")} {
			_, err := newEngine(r, r.near, transfer.Config{Secret: wrong}).Dial(r.Context(), r.address())
			wantError(r, err, transfer.ErrRefused, "secrets differ")
		}
		_, err := newEngine(r, stranger, transfer.Config{Secret: secret}).Dial(r.Context(), r.address())
		wantError(r, err, transfer.ErrRefused, "not let in")

		// A client of another protocol, or a silent one, is hung up on.
		for _, text := range []string{"GET / HTTP/1.1\r\n", `{"kind":"open"}` + "\n", ""} {
			conn := try(r.near.Dial(r.Context(), r.address()))(r)
			try(io.WriteString(conn, text))(r)
			try(io.ReadAll(conn))(r)
			check(r, conn.Close())
		}
		if n := try(r.far.Resources("mlx5_0"))(r)["qp"]; n != try(stranger.Resources("mlx5_0"))(r)["qp"] {
			r.Errorf("peers that were refused left %d QPs", n)
		}
		r.connect()
	})
}

func TestNotices(t *testing.T) {
	connected(t, "pair", func(r *rig) {
		_, remote := r.buffers(1)
		notify := func(ctx context.Context, n int) error {
			return r.peer.Notify(ctx, remote.Descriptor(), []byte{byte(n)})
		}
		for n := range 1024 {
			check(r, notify(r.Context(), n))
		}
		ctx, cancel := context.WithTimeout(r.Context(), 105*time.Millisecond) // between two tries
		defer cancel()
		wantError(r, notify(ctx, 99), context.DeadlineExceeded)
		other := try(r.client.Dial(r.Context(), r.address()))(r)
		ctx, cancel = context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		time.AfterFunc(15*time.Millisecond, func() { other.Close() })
		wantError(r, other.Notify(ctx, remote.Descriptor(), nil), uverbs.ErrClosed)
		last := background(func() error { return notify(r.Context(), 1024) })
		for n := range 1025 {
			if got := try(r.server.NextNotice(r.Context()))(r); got.Buffer != remote || got.Message[0] != byte(n) {
				r.Fatalf("notice %d is %+v", n, got)
			}
		}
		check(r, last())
		check(r, r.peer.Notify(r.Context(), remote.Descriptor(), make([]byte, transfer.MaxNotice)))
		check(r, r.server.Close())
		try(r.server.NextNotice(r.Context()))(r)
		_, err := r.server.NextNotice(r.Context())
		wantError(r, err, uverbs.ErrClosed)
	})
}

func TestDialErrors(t *testing.T) {
	connected(t, "pair", func(r *rig) {
		_, err := r.client.Dial(r.Context(), r.far.Name())
		wantError(r, err, transfer.ErrInvalid, "a host and a port")

		// An errgroup cancels with the error of another call, which must not pass for this one's.
		mute := try(r.far.Listen(r.Context(), ":7001"))(r)
		defer mute.Close()
		ctx, cancel := context.WithCancelCause(r.Context())
		time.AfterFunc(time.Second, func() { cancel(transfer.ErrStale) })
		_, err = r.client.Dial(ctx, r.far.Name()+":7001")
		wantError(r, err, context.Canceled)
	})
}

func TestPeersShareConnections(t *testing.T) {
	connected(t, "rail:2x2", func(r *rig) {
		const callers, part = 300, 4096 // more than the QPs hold
		local, remote := r.buffers(callers * part)
		time.Sleep(time.Second)
		qps := func() uint64 { return try(r.far.Resources("mlx5_0"))(r)["qp"] }
		before := qps()
		var all sync.WaitGroup
		for i := range callers {
			all.Go(func() {
				peer, err := r.client.Dial(r.Context(), r.address())
				if err == nil {
					defer peer.Close()
					var pages []transfer.Range
					for at := i * part; at < (i+1)*part; at += part / 4 {
						pages = append(pages, transfer.Range{Local: at, Remote: at, Len: part / 4})
					}
					err = peer.WriteBatch(r.Context(), remote.Descriptor(), local, pages)
				}
				if err != nil {
					r.Error(err)
				}
			})
		}
		all.Wait()
		if !bytes.Equal(local.Bytes(), remote.Bytes()) || qps() != before {
			r.Errorf("the buffers differ, or %d QPs became %d", before, qps())
		}
		check(r, r.peer.Close())
		wantError(r, r.write(remote, local), uverbs.ErrClosed)
		if time.Sleep(time.Second); qps() >= before {
			r.Errorf("the last Close left %d QPs", qps())
		}
	})
}

func TestSmallTransferPassesLargeOne(t *testing.T) {
	connected(t, "pair", func(r *rig) {
		local, remote := r.buffers(32 << 20)
		small, smallRemote := r.buffers(100)
		start := time.Now()
		large := background(func() error { return r.write(remote, local) })
		time.Sleep(10 * time.Microsecond)
		r.copies(smallRemote, small)
		passed := time.Since(start)
		if check(r, large()); passed > time.Since(start)/4 {
			r.Errorf("the small one took %v of the large one's %v", passed, time.Since(start))
		}
	})
}

func TestEngineDialsItself(t *testing.T) {
	bubble(t, "rail:2x2", sim.Config{}, func(r *rig) {
		r.startServer()
		r.client = r.server
		r.connect()
		local, remote := r.buffers(1 << 20)
		r.copies(remote, local)
	})
}

// Outside a bubble, timers and goroutines are real.
func TestRealTime(t *testing.T) {
	fabric := try(sim.New(sim.Config{}))(t)
	t.Cleanup(func() { check(t, fabric.Close()) })
	r := &rig{T: t, fabric: fabric, near: fabric.Host(0), far: fabric.Host(1)}
	r.connect()
	local, remote := r.buffers(8 << 20)
	r.copies(remote, local)
}
