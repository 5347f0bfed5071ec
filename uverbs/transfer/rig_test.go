package transfer_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

var secret = []byte("open sesame")

// clusters has each kind of fabric that the engine runs on, with two hosts of four rails.
var clusters = []string{"rail:2x4", "roce-rail:2x4", "efa:2x4"}

// rig is a client on a fabric's first host, and a server on its second.
type rig struct {
	*testing.T
	fabric         *sim.Fabric
	near, far      *sim.Host
	client, server *transfer.Engine
	peer           *transfer.Peer
}

// bubble runs a test in virtual time. The topology is a generator's name, or a file's text.
func bubble(t *testing.T, topology string, config sim.Config, test func(*rig)) {
	t.Helper()
	var err error
	if strings.Contains(topology, "\n") {
		config.Topology, _, err = topo.Read(strings.NewReader(topology), "test")
	} else {
		config.Topology, err = topo.Generate(topology)
	}
	check(t, err)
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, config)
		test(&rig{T: t, fabric: fabric, near: fabric.Hosts()[0], far: fabric.Hosts()[1]})
	})
}

// connected is bubble with both engines started.
func connected(t *testing.T, topology string, test func(*rig)) {
	t.Helper()
	bubble(t, topology, sim.Config{}, func(r *rig) {
		r.connect()
		test(r)
	})
}

func onEachCluster(t *testing.T, test func(*rig)) {
	for _, topology := range clusters {
		t.Run(topology, func(t *testing.T) { connected(t, topology, test) })
	}
}

func (r *rig) address() string { return r.far.Name() + ":7000" }

func (r *rig) startServer() {
	r.server = newEngine(r, r.far, transfer.Config{Listen: ":7000", Secret: secret})
}

func (r *rig) connect() {
	if r.server == nil {
		r.startServer()
	}
	if r.client == nil {
		r.client = newEngine(r, r.near, transfer.Config{Secret: secret})
	}
	r.peer = try(r.client.Dial(r.Context(), r.address()))(r)
}

func newEngine(t testing.TB, h host.Host, config transfer.Config) *transfer.Engine {
	t.Helper()
	e := try(transfer.New(t.Context(), h, config))(t)
	t.Cleanup(func() { check(t, e.Close()) })
	return e
}

func random(size int, seed byte) []byte {
	memory := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(memory)
	return memory
}

// buffers returns a client's buffer of random bytes, and a server's of zeros.
func (r *rig) buffers(size int) (local, remote *transfer.Buffer) {
	return try(r.client.Register(random(size, 1)))(r), try(r.server.Register(make([]byte, size)))(r)
}

func (r *rig) write(remote, local *transfer.Buffer) error {
	return r.peer.Write(r.Context(), remote.Descriptor(), local, transfer.Range{Len: remote.Descriptor().Len()})
}

// copies writes a whole buffer, and returns what each of the client's rails carried of it.
func (r *rig) copies(remote, local *transfer.Buffer) []int64 {
	r.Helper()
	clear(remote.Bytes())
	before := r.client.Rails()
	check(r, r.write(remote, local))
	if !bytes.Equal(local.Bytes(), remote.Bytes()) {
		r.Fatal("the buffers differ")
	}
	var carried []int64
	for i, rail := range r.client.Rails() {
		carried = append(carried, rail.Bytes-before[i].Bytes)
	}
	return carried
}

// uses requires a write to take the rails marked x, and no others.
func (r *rig) uses(want string, remote, local *transfer.Buffer) {
	r.Helper()
	got := ""
	for _, n := range r.copies(remote, local) {
		got += map[bool]string{true: "x", false: "-"}[n > 0]
	}
	if got != want {
		r.Errorf("the write used the rails %s; want %s\n%+v", got, want, r.client.Rails())
	}
}

func port(h *sim.Host, rail int) *topo.Port { return h.Adapters()[rail].Node().Port(1) }

func (r *rig) inject(fault sim.Fault) *sim.Injection { return simtest.Inject(r, r.fabric, fault) }

// background runs a call, and returns a function that waits for its result.
func background(call func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return func() error { return <-result }
}

func wantError(t testing.TB, err, want error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v; want %v", err, want)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q lacks %q", err, phrase)
		}
	}
}

func check(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func try[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return v
	}
}
