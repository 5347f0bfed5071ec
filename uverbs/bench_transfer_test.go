package uverbs_test

import (
	"context"
	"encoding/binary"
	"io/fs"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// instantHost is the null device with one CQ that keeps its ring, in which each send of one block
// completes during its doorbell. It is here and not in package transfer for nullFile's sake.
type instantHost struct {
	nullHost
	network host.Host

	mu        sync.Mutex
	ring      []byte
	produced  uint32
	tag       uint64
	userIndex []uint32 // by QPN, from 1
	completed []uint16
	event     chan struct{} // holds a token while the channel has an event to read
	spent     time.Duration // on being the adapter
}

func newInstantHost(network host.Host) *instantHost {
	return &instantHost{network: network, userIndex: []uint32{0}, completed: []uint16{0}, event: make(chan struct{}, 1)}
}

func (h *instantHost) Dial(ctx context.Context, address string) (net.Conn, error) {
	return h.network.Dial(ctx, address)
}

func (h *instantHost) Listen(ctx context.Context, address string) (net.Listener, error) {
	return h.network.Listen(ctx, address)
}

func (h *instantHost) Open(string) (host.File, error) {
	return &instantFile{nullFile: &nullFile{closed: make(chan struct{})}, host: h}, nil
}

type instantFile struct {
	*nullFile
	host  *instantHost
	files int // adopted so far: first that of asynchronous events, and then the channel
}

func (f *instantFile) Adopt(fd host.FD) (host.File, error) {
	if f.files++; f.files == 1 {
		return f.nullFile.Adopt(fd)
	}
	return instantChannel{&nullFile{closed: make(chan struct{})}, f.host}, nil
}

func (f *instantFile) Mmap(offset uint64, length int, access host.Access) (*host.Mapping, error) {
	m, err := f.nullFile.Mmap(offset, length, access)
	m.Rung = f.host.rung
	return m, err
}

func (f *instantFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	err := f.nullFile.Ioctl(request, arg, lent...)
	h := f.host
	h.mu.Lock()
	defer h.mu.Unlock()
	switch c := parseCall(arg, lent); c.method {
	case [2]uint16{abi.ObjectCQ, abi.MethodCQCreate}:
		h.ring, h.tag = c.at(abi.Decode[mlx5abi.CreateCQ](c.buffer(abi.AttrUHWIn)).BufAddr), c.attrs[abi.AttrCreateCQUserHandle].Data
	case [2]uint16{abi.ObjectQP, abi.MethodQPCreate}:
		c.answer(abi.AttrCreateQPRespQPNum, word(uint32(len(h.userIndex))))
		h.userIndex, h.completed = append(h.userIndex, abi.Decode[mlx5abi.CreateQP](c.buffer(abi.AttrUHWIn)).Uidx), append(h.completed, 0)
	}
	return err
}

func (h *instantHost) put(qpn uint32, index uint16) {
	entries := uint32(len(h.ring) / 64)
	cqe := h.ring[h.produced&(entries-1)*64:][:64]
	binary.BigEndian.PutUint32(cqe[32:], h.userIndex[qpn])
	binary.BigEndian.PutUint32(cqe[56:], qpn)
	var last [4]byte // stored at once, since it hands the CQE over
	binary.BigEndian.PutUint32(last[:], uint32(index)<<16|uint32(mlx.CQERequester)<<4|min(h.produced&entries, 1))
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&cqe[60])), binary.NativeEndian.Uint32(last[:]))
	h.produced++
}

// rung gets the start of the last WQE, which holds its index and its QP's number.
func (h *instantHost) rung(offset, _ int, head [8]byte) {
	const firstSendRegister = 0x800
	if offset < firstSendRegister {
		return // arming needs no answer, since every doorbell raises an event
	}
	start := time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	last, qpn := binary.BigEndian.Uint16(head[1:]), binary.BigEndian.Uint32(head[4:])>>8
	for next := &h.completed[qpn]; *next != last+1; *next++ {
		h.put(qpn, *next)
	}
	if len(h.event) == 0 {
		h.event <- struct{}{}
	}
	h.spent += time.Since(start)
}

type instantChannel struct {
	*nullFile
	host *instantHost
}

func (c instantChannel) Wait(ctx context.Context) error {
	select {
	case <-c.host.event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-c.closed:
		return fs.ErrClosed
	}
}

func (c instantChannel) Read(p []byte) (int, error) {
	binary.NativeEndian.PutUint64(p, c.host.tag)
	return 8, nil
}

const (
	nullPage  = 32 << 10
	nullPages = 1 << 14
)

// nullTransfer returns a function that writes some scattered pages through the engine.
func nullTransfer(tb testing.TB) (write func(pages int), h *instantHost) {
	network := simtest.New(tb)
	h = newInstantHost(network.Host(0))
	var engines [2]*transfer.Engine
	var buffers [2]*transfer.Buffer
	for i, each := range []host.Host{h, newInstantHost(network.Host(1))} {
		engines[i] = try(transfer.New(tb.Context(), each, transfer.Config{Listen: ":7000", Secret: []byte("null")}))(tb)
		tb.Cleanup(func() { check(tb, engines[i].Close()) })
		buffers[i] = try(engines[i].Register(make([]byte, 64*nullPage)))(tb)
	}
	peer := try(engines[0].Dial(tb.Context(), "host1:7000"))(tb)
	ranges := make([]transfer.Range, nullPages)
	for i := range ranges {
		ranges[i] = transfer.Range{Local: i % 64 * nullPage, Remote: i * 37 % 64 * nullPage, Len: nullPage}
	}
	return func(pages int) {
		check(tb, peer.WriteBatch(tb.Context(), buffers[1].Descriptor(), buffers[0], ranges[:pages]))
	}, h
}

func TestTransferAllocatesNothingForEachSlice(t *testing.T) {
	write, _ := nullTransfer(t)
	// The engine's timers allocate now and then, and a transfer does for itself.
	if n := testing.AllocsPerRun(20, func() { write(nullPages) }); n > 10 {
		t.Errorf("a transfer of %d slices makes %v allocations", nullPages, n)
	}
}

// BenchmarkSlices times one core, less what the null device takes to write its CQEs.
func BenchmarkSlices(b *testing.B) {
	measure := func(b *testing.B, h *instantHost, batch func()) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		fastest := time.Hour
		for range b.N/nullPages + 2 {
			h.spent = 0
			start := time.Now()
			batch()
			fastest = min(fastest, time.Since(start)-h.spent)
		}
		b.ReportMetric(float64(fastest)/nullPages, "ns/op")
	}
	b.Run("impl=transfer", func(b *testing.B) {
		write, h := nullTransfer(b)
		measure(b, h, func() { write(nullPages) })
	})
	b.Run("impl=bare", func(b *testing.B) {
		h := newInstantHost(nil)
		dev := try(uverbs.Open(h, ""))(b)
		defer dev.Close()
		pd, cq := try(dev.AllocPD())(b), try(dev.CreateCQ(uverbs.CQConfig{}))(b)
		mr, qp := try(pd.Register(make([]byte, nullPage), 0))(b), try(pd.CreateQP(uverbs.QPConfig{SendCQ: cq}))(b)
		check(b, qp.Connect(uverbs.Endpoint{LID: 2, QPN: 0x48}, uverbs.ConnectConfig{}))
		done, page, to := make([]uverbs.Completion, 64), mr.Slice(0, nullPage), mr.Remote()
		measure(b, h, func() {
			for range nullPages / len(done) {
				for id := range done {
					if err := qp.Write(uint64(id), uverbs.More, to, page); err != nil {
						b.Fatal(err)
					}
				}
				check(b, qp.Ring())
				if n, err := cq.Poll(done); n != len(done) {
					b.Fatalf("%d completions (%v)", n, err)
				}
			}
		})
	})
}
