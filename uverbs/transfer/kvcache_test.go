package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// This file is the code of docs/kv-cache.md.

func TestGuideShowsThisFile(t *testing.T) {
	read := func(name string) string { return strings.ReplaceAll(string(try(os.ReadFile(name))(t)), "\r", "") }
	code, blocks := read("kvcache_test.go"), regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read("../../docs/kv-cache.md"), -1)
	for _, block := range blocks {
		if !strings.Contains(code, block[1]) {
			t.Errorf("this file lacks:\n%s", block[1])
		}
	}
	if len(blocks) == 0 {
		t.Error("the guide has no code")
	}
}

// Entry says where a key's blocks lie in the store's pool.
type Entry struct {
	Key    string
	Pool   transfer.Descriptor
	Blocks []int
}

type Store struct {
	pool    transfer.Descriptor
	mu      sync.Mutex
	free    []int
	entries map[string]Entry
}

const blockSize = 32 << 10

func NewStore(engine *transfer.Engine, blocks int) (*Store, error) {
	pool, err := engine.Register(make([]byte, blocks*blockSize))
	if err != nil {
		return nil, err
	}
	s := &Store{pool: pool.Descriptor(), entries: map[string]Entry{}}
	for block := range blocks {
		s.free = append(s.free, block)
	}
	return s, nil
}

func (s *Store) Reserve(n int, e *Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n < 0 || n > len(s.free) {
		return fmt.Errorf("%d blocks are wanted, and %d free", n, len(s.free))
	}
	*e, s.free = Entry{Pool: s.pool, Blocks: slices.Clone(s.free[:n])}, s.free[n:]
	return nil
}

// Commit publishes reserved blocks under their key. With no key, or one that is taken, it frees them.
func (s *Store) Commit(e Entry, _ *struct{}) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, taken := s.entries[e.Key]; taken || e.Key == "" {
		s.free = append(s.free, e.Blocks...)
	} else {
		s.entries[e.Key] = e
	}
	return nil
}

func (s *Store) Find(key string, e *Entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var found bool
	if *e, found = s.entries[key]; !found {
		return fmt.Errorf("no entry for %q", key)
	}
	return nil
}

func (s *Store) Serve(listener net.Listener) error {
	server := rpc.NewServer()
	if err := server.Register(s); err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go server.ServeCodec(jsonrpc.NewServerCodec(conn))
	}
}

type Worker struct {
	Index *rpc.Client
	Peer  *transfer.Peer
	Cache *transfer.Buffer
}

// pages pairs blocks of the worker's cache with blocks of the pool.
func pages(own, stored []int) (ranges []transfer.Range) {
	for i, block := range own {
		ranges = append(ranges, transfer.Range{Local: block * blockSize, Remote: stored[i] * blockSize, Len: blockSize})
	}
	return ranges
}

func (w Worker) Put(ctx context.Context, key string, blocks []int) error {
	var e Entry
	if err := w.Index.Call("Store.Reserve", len(blocks), &e); err != nil {
		return err
	}
	err := w.Peer.WriteBatch(ctx, e.Pool, w.Cache, pages(blocks, e.Blocks))
	if errors.Is(err, transfer.ErrUnsettled) {
		return err // packets may still land in those blocks, so nobody else may have them
	}
	if err == nil {
		e.Key = key
	}
	return errors.Join(err, w.Index.Call("Store.Commit", e, nil))
}

func (w Worker) Get(ctx context.Context, key string, blocks []int) error {
	var e Entry
	if err := w.Index.Call("Store.Find", key, &e); err != nil {
		return err
	}
	if len(e.Blocks) != len(blocks) {
		return fmt.Errorf("%q has %d blocks, not %d", key, len(e.Blocks), len(blocks))
	}
	return w.Peer.ReadBatch(ctx, w.Cache, e.Pool, pages(blocks, e.Blocks))
}

// startCluster runs a store on the first host, and a worker on each of the others.
func startCluster(t *testing.T, hosts []*sim.Host) (workers []Worker) {
	ctx, key := t.Context(), []byte("the cluster's secret")
	engine, err := transfer.New(ctx, hosts[0], transfer.Config{Listen: ":7000", Secret: key})
	check(t, err)
	t.Cleanup(func() { engine.Close() })
	store, err := NewStore(engine, 8)
	check(t, err)
	listener, err := hosts[0].Listen(ctx, ":7001")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() { _ = store.Serve(listener) }()

	for _, h := range hosts[1:] {
		engine, err := transfer.New(ctx, h, transfer.Config{Secret: key})
		check(t, err)
		t.Cleanup(func() { engine.Close() })
		cache, err := engine.Register(make([]byte, 16*blockSize))
		check(t, err)
		peer, err := engine.Dial(ctx, hosts[0].Name()+":7000")
		check(t, err)
		conn, err := h.Dial(ctx, hosts[0].Name()+":7001")
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		workers = append(workers, Worker{jsonrpc.NewClient(conn), peer, cache})
	}
	return workers
}

func TestKVCacheSurvivesADeadRail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		graph, err := topo.Generate("rail:3x4")
		check(t, err)
		fabric := simtest.NewWith(t, sim.Config{Topology: graph})
		workers := startCluster(t, fabric.Hosts())
		prefill, decode := workers[0], workers[1]
		for i := range prefill.Cache.Bytes() {
			prefill.Cache.Bytes()[i] = byte(i % 251)
		}

		cable := fabric.Hosts()[0].Adapters()[2].Node().Port(1)
		loss := simtest.Inject(t, fabric, sim.Drop(sim.Packets{Link: cable}).After(3*time.Microsecond))
		from, to := []int{9, 2, 14, 3, 7, 0, 11, 5}, []int{1, 15, 4, 8, 6, 12, 10, 13}
		check(t, prefill.Put(t.Context(), "once upon a time", from))
		check(t, decode.Get(t.Context(), "once upon a time", to))

		for _, p := range pages(from, to) {
			if !bytes.Equal(prefill.Cache.Bytes()[p.Local:][:p.Len], decode.Cache.Bytes()[p.Remote:][:p.Len]) {
				t.Errorf("block %d differs", p.Local/blockSize)
			}
		}
		if loss.Hits() == 0 {
			t.Error("the fault missed the transfer")
		}
	})
}
