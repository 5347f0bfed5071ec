package simtest

import (
	"cmp"
	"context"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const (
	defaultMemory = 4096
	// waitLimit is far above the half second in which a default QP spends its retries.
	waitLimit = 10 * time.Second
)

// Peer is one end of a connection: an open device with one of each object that
// a transfer needs. The device, and all that was made on it, is closed when the
// test ends.
type Peer struct {
	Device *uverbs.Device
	PD     *uverbs.PD
	CQ     *uverbs.CQ // takes the completions of the QP's sends and receives
	QP     *uverbs.QP
	MR     *uverbs.MR // the other end may read it, write it and use atomics on it, as far as the device can
}

// PeerConfig describes a [Peer]. The zero value is an RC QP and 4096 bytes of
// memory on the host's first device.
type PeerConfig struct {
	Device string // such as "mlx5_1"
	Memory int    // the size of the MR in bytes
	CQ     uverbs.CQConfig
	QP     uverbs.QPConfig // its SendCQ is ignored
}

// Pair returns peers on the fabric's first two hosts, whose RC QPs are
// connected to each other. For anything else, use [NewPeer] and [Connect].
func Pair(t testing.TB, fabric *sim.Fabric) (a, b *Peer) {
	t.Helper()
	hosts := fabric.Hosts()
	if len(hosts) < 2 {
		t.Fatalf("simtest: Pair needs two hosts, and the fabric has %d", len(hosts))
	}
	a, b = NewPeer(t, hosts[0], PeerConfig{}), NewPeer(t, hosts[1], PeerConfig{})
	Connect(t, a.QP, b.QP, uverbs.ConnectConfig{})
	return a, b
}

// NewPeer returns a peer whose QP is not connected. It ends the test on an error.
func NewPeer(t testing.TB, h host.Host, config PeerConfig) *Peer {
	t.Helper()
	if config.Memory < 0 {
		t.Fatalf("simtest: PeerConfig.Memory is %d, and cannot be negative", config.Memory)
	}
	device, err := uverbs.Open(h, config.Device)
	check(t, err)
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	p := &Peer{Device: device}
	p.PD, err = device.AllocPD()
	check(t, err)
	memory := make([]byte, cmp.Or(config.Memory, defaultMemory))
	p.MR, err = p.PD.Register(memory, rightsOf(device))
	check(t, err)
	p.CQ, err = device.CreateCQ(config.CQ)
	check(t, err)
	config.QP.SendCQ = p.CQ
	p.QP, err = p.PD.CreateQP(config.QP)
	check(t, err)
	return p
}

// rightsOf returns every right that a device's regions can have.
func rightsOf(device *uverbs.Device) uverbs.Access {
	switch {
	case device.Can(uverbs.RC):
		return uverbs.RemoteRead | uverbs.RemoteWrite | uverbs.RemoteAtomic | uverbs.BindWindows
	case device.Can(uverbs.SRD, uverbs.OpWrite):
		return uverbs.RemoteRead | uverbs.RemoteWrite
	}
	return uverbs.RemoteRead | uverbs.LocalWrite
}

// Connect connects two RC or UC QPs to each other. It ends the test on an error.
func Connect(t testing.TB, a, b *uverbs.QP, config uverbs.ConnectConfig) {
	t.Helper()
	check(t, a.Connect(b.Endpoint(), config))
	check(t, b.Connect(a.Endpoint(), config))
}

// Wait returns the CQ's next completion, whose Err method says whether the request
// succeeded. If none comes within ten seconds, which cost nothing in virtual
// time, Wait ends the test, and the test's log says what held the completion up.
// Like t.Fatal, it must be called on the test's own goroutine.
func Wait(t testing.TB, cq *uverbs.CQ) uverbs.Completion {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	var next [1]uverbs.Completion
	_, err := cq.Wait(ctx, next[:])
	check(t, err)
	return next[0]
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
