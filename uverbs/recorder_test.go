package uverbs_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// TestFlightRecordAtEveryPlaceInTheRing fails a WRITE after each number of others,
// whose WQEs take from one block to four and so wrap in every way.
func TestFlightRecordAtEveryPlaceInTheRing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		for good := range 40 {
			a := simtest.NewPeer(t, fabric.Host(0), simtest.PeerConfig{QP: uverbs.QPConfig{Sends: 8, Inline: 200}})
			b := simtest.NewPeer(t, fabric.Host(1), simtest.PeerConfig{})
			simtest.Connect(t, a.QP, b.QP, uverbs.ConnectConfig{})
			size := func(id int) int { return 1 + id*53%200 }
			for id := range good + 3 {
				to := b.MR.Remote()
				if id == good {
					to.Key++
				}
				if err := a.QP.Post(&uverbs.Work{ID: uint64(id), Op: uverbs.OpWrite, Remote: to, Inline: [][]byte{make([]byte, size(id))}}); err != nil {
					t.Fatal(err)
				}
				if id < good && (simtest.Wait(t, a.CQ).Err() != nil || a.QP.FlightRecord(1) != nil) {
					t.Fatal("a good request failed, or left a record")
				}
			}
			for range 3 {
				if _, err := a.CQ.Wait(t.Context(), make([]uverbs.Completion, 1)); err != nil {
					t.Fatal(err)
				}
			}
			record := a.QP.FlightRecord(100)
			if len(record) < min(good+1, 6) || len(record) > good+1 || len(a.QP.FlightRecord(2)) != min(good+1, 2) {
				t.Fatalf("after %d good requests:\n%v", good, record)
			}
			for i, r := range record {
				id := good + 1 - len(record) + i
				if r.ID != uint64(id) || !strings.HasSuffix(r.Text, fmt.Sprintf(", %d bytes inline", size(id))) {
					t.Fatalf("after %d good requests:\n%v", good, record)
				}
			}
		}
	})
}

func TestFlightRecordOfAReceive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := simtest.Pair(t, simtest.New(t))
		for id, size := range []int{100, 7, 100} {
			if b.QP.Recv(uint64(id), b.MR.Slice(0, size)) != nil || a.QP.Send(0, 0, a.MR.Slice(0, 8)) != nil {
				t.Fatal("a post failed")
			}
		}
		for range 3 {
			simtest.Wait(t, b.CQ)
		}
		lines := strings.Split(b.QP.FlightRecord(8).String(), "\n")
		if len(lines) != 3 || !strings.HasPrefix(lines[0], "before: ID 0, receive WQE") || !strings.Contains(lines[1], "failed: ID 1, ") || !strings.Contains(lines[1], " 7 bytes at") {
			t.Errorf("%q", lines)
		}
		if b.QP.Reset() != nil || b.QP.FlightRecord(8) != nil || a.QP.Close() != nil || a.QP.FlightRecord(8) != nil {
			t.Error("a QP that was reset or closed has a record")
		}
	})
}
