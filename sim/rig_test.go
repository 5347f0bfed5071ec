package sim_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const everyRight = uverbs.RemoteWrite | uverbs.RemoteRead | uverbs.RemoteAtomic | uverbs.BindWindows

// peer is one end of a connection, with a region of random bytes.
type peer struct {
	t   testing.TB
	dev *uverbs.Device
	pd  *uverbs.PD
	cq  *uverbs.CQ
	qp  *uverbs.QP
	mr  *uverbs.MR
	buf []byte
}

// got returns a call's value, and panics on its error. It is for set-up.
func got[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newPeer(t testing.TB, h *sim.Host, config uverbs.QPConfig, size int) *peer {
	t.Helper()
	p := simtest.NewPeer(t, h, simtest.PeerConfig{Memory: size, CQ: uverbs.CQConfig{Depth: 1024}, QP: config})
	got(rand.NewChaCha8([32]byte{byte(h.Seed())}).Read(p.MR.Bytes()))
	return &peer{t, p.Device, p.PD, p.CQ, p.QP, p.MR, p.MR.Bytes()}
}

var connect = simtest.Connect

func connectedPeers(t testing.TB, f *sim.Fabric, kind uverbs.QPType, config uverbs.ConnectConfig, size int) (a, b *peer) {
	t.Helper()
	a, b = newPeer(t, f.Host(0), uverbs.QPConfig{Type: kind}, size), newPeer(t, f.Host(1), uverbs.QPConfig{Type: kind}, size)
	connect(t, a.qp, b.qp, config)
	return a, b
}

// next waits for one completion, which must have that status.
func (p *peer) next(want uverbs.Status) uverbs.Completion {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), time.Minute)
	defer cancel()
	var out [1]uverbs.Completion
	_, err := p.cq.Wait(ctx, out[:])
	check(p.t, err)
	if out[0].Status != want {
		p.t.Fatalf("request %d ended with %q, want %q", out[0].ID, out[0].Status, want)
	}
	return out[0]
}

// inBothTimes runs a test in real time and in a bubble.
func inBothTimes(t *testing.T, test func(*testing.T)) {
	t.Run("real", test)
	t.Run("virtual", func(t *testing.T) { synctest.Test(t, test) })
}

// blames returns the latest finding with that cause and all those words, which must exist.
func blames(t *testing.T, f *sim.Fabric, cause sim.Cause, words ...string) sim.Finding {
	t.Helper()
	for _, finding := range slices.Backward(f.Diagnose().Findings) {
		lacks := func(word string) bool { return !strings.Contains(finding.String(), word) }
		if finding.Cause == cause && !slices.ContainsFunc(words, lacks) {
			return finding
		}
	}
	t.Fatalf("nothing is blamed on %q with the words %q:\n%v", cause, words, f.Diagnose())
	return sim.Finding{}
}

func nothingIsWrong(t *testing.T, f *sim.Fabric) {
	t.Helper()
	if d := f.Diagnose(); len(d.Findings) > 0 {
		t.Errorf("the diagnosis is not empty:\n%v", d)
	}
}

// unchecked turns the misuse checks off.
func unchecked(f *sim.Fabric) *sim.Fabric {
	f.SetChecks(sim.CheckLeaks)
	return f
}
