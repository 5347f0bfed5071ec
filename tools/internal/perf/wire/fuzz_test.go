package wire

import (
	"context"
	"fmt"
	"io"
	"net"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const timeout = time.Second

var (
	ourSystem = System{Page: 4096, CacheLine: 64, MTU: ib.MTU2048}
	ourKey    = Key{Offer: layout{LID: 5, Reads: 16, QPN: 0x123, PSN: 0xabcdef, RKey: 0x1100, Addr: 1 << 40}.offer()}
)

// outcome is what an end has learnt by the end of a test, or by its failure.
type outcome struct {
	System System
	Keys   []Key
	Report Report
	Err    string
}

// converse makes a test's swaps with a peer that sends its bytes in pieces of a size, and then hangs up.
func converse(t *testing.T, client, overCM bool, sent []byte, piece int) (got outcome) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		go func() {
			defer far.Close()
			for part := range slices.Chunk(sent, piece) {
				_, _ = far.Write(part)
			}
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		c, err := Open(ctx, near, client, timeout)
		if err == nil {
			defer func() { c.Close(err) }()
			c.overCM = overCM
			got.System, err = c.Agree(ctx, ourSystem)
		}
		for _, patient := range []bool{false, true} {
			var key Key
			if err == nil {
				key, err = c.SwapKey(ctx, ourKey, patient)
				got.Keys = append(got.Keys, key)
			}
		}
		if err == nil {
			got.Report, err = c.SwapReport(ctx, Report{Size: 2, Iterations: 5})
		}
		if got.Err = fmt.Sprint(err); ctx.Err() != nil {
			t.Errorf("the end did not notice that its peer had gone: %v", err)
		}
	})
	return got
}

// FuzzPeer gives an end any bytes from perftest or from doorbell.
func FuzzPeer(f *testing.F) {
	stock := func(version string, key []byte) []byte {
		const system = "\x00\x00\x10\x00\x00\x00\x00\x405\x00"
		return slices.Concat([]byte(version+strings.Repeat("\x00", 12)+system), key, key, slices.Repeat([]byte("\x40\x59\x00\x00\x00\x00\x00\x01"), 5))
	}
	withGID := Key{ourKey.Offer, new(3)}
	withGID.Endpoint.GID = ib.GID{0xfe, 0x80, 15: 1}
	const key = `{"value":{"endpoint":"lid=0x5 gid=fe80::1 qpn=0x123 psn=0x1","memory":"addr=0x1000 key=0x1 len=8","gid_index":1}}` + "\n"
	for _, seed := range []struct {
		client, overCM bool
		sent           []byte
	}{
		{true, false, stock("6.06", ourKey.text())},
		{false, false, stock("6.24", withGID.text())},
		{false, true, stock("6.06", withGID.binary())},
		{true, true, stock("6.29", slices.Insert(ourKey.binary(), secondAddressAt, make([]byte, secondAddressSize)...))},
		{true, false, []byte(ourVersion + `{"value":{"page":65536,"cache_line":128,"mtu":"1024"}}` + "\n{}\n" + key + key + `{"value":{"Size":2,"Mpps":1.5}}` + "\n")},
	} {
		f.Add(seed.client, seed.overCM, seed.sent)
	}
	f.Add(false, false, []byte(ourVersion+`{"failure":"it was interrupted"}`+"\n"))
	f.Add(false, false, stock("6.28", nil))
	f.Add(false, false, []byte("GET / HTTP/1.1\r\nHost: node1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, client, overCM bool, sent []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := converse(t, client, overCM, sent, len(sent)+1)
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > uint64(1<<20+1024*len(sent)) {
			t.Errorf("%d bytes from the peer cost %d", len(sent), after.TotalAlloc-before.TotalAlloc)
		}
		if dribbled := converse(t, client, overCM, sent, 7); !reflect.DeepEqual(got, dribbled) {
			t.Errorf("the bytes give %+v at once, and %+v in pieces", got, dribbled)
		}
		if s := got.System; s != (System{}) && (s.Page < ourSystem.Page || s.Page > 1<<20 || s.CacheLine < ourSystem.CacheLine ||
			s.CacheLine > s.Page || s.MTU > ourSystem.MTU || s.MTU.Bytes() == 0) {
			t.Errorf("the ends agreed on %+v", s)
		}
		if !strings.HasPrefix(string(sent), ourVersion) {
			checkStock(t, got)
		}
	})
}

// checkStock requires that keys survive both of perftest's forms, and that rates can be computed with.
func checkStock(t *testing.T, got outcome) {
	for _, key := range got.Keys {
		key.Endpoint.Reads = max(key.Endpoint.Reads, 1)
		fromText, err := parseText(key.text())
		for _, again := range []Key{fromText, parseBinary(key.binary())} {
			if err != nil || again.Offer != key.Offer || (again.GIDIndex == nil) != (key.GIDIndex == nil) {
				t.Errorf("%+v comes back as %+v (%v)", key, again, err)
			}
		}
	}
	if r := got.Report; !(min(r.Peak, r.Average, r.Mpps) >= 0 && max(r.Peak, r.Average, r.Mpps) < 1e12) {
		t.Errorf("the report is %+v", r)
	}
}
