package ib

import (
	"encoding"
	"strings"
	"testing"
	"time"
)

func roundTrip[T interface {
	comparable
	encoding.TextMarshaler
}, P interface {
	*T
	encoding.TextUnmarshaler
}](t *testing.T, v T) {
	t.Helper()
	text, _ := v.MarshalText()
	for _, typed := range []string{string(text), " " + strings.ToUpper(string(text)) + "\r\n"} {
		var got T
		if err := P(&got).UnmarshalText([]byte(typed)); err != nil || got != v {
			t.Errorf("%T from %q = %v, %v; want %v", v, typed, got, err, v)
		}
	}
	if err := P(&v).UnmarshalText([]byte("nonsense")); err == nil {
		t.Errorf("%T accepts nonsense", v)
	}
}

func TestTextRoundTrips(t *testing.T) {
	for n := range 256 {
		roundTrip(t, NodeType(n))
		roundTrip(t, PortState(n))
		roundTrip(t, PhysState(n))
		roundTrip(t, LinkLayer(n))
		roundTrip(t, GIDType(n))
		roundTrip(t, MTU(n))
		roundTrip(t, Width(n))
		roundTrip(t, Speed(n+1))
		roundTrip(t, Rate(n))
		roundTrip(t, PKey(n<<8))
		roundTrip(t, GUID(n)<<50)
		roundTrip(t, MakeGID(DefaultPrefix, GUID(n)))
	}
}

func TestTimerCodes(t *testing.T) {
	const µs = time.Microsecond
	for code, want := range map[RNRTimer]time.Duration{0: 655360 * µs, 1: 10 * µs, 3: 30 * µs, 12: 640 * µs, 13: 960 * µs, 31: 491520 * µs} {
		if got := code.Duration(); got != want || RNRTimerFor(want) != code {
			t.Errorf("RNR code %d = %v, want %v; and back %d", code, got, want, RNRTimerFor(want))
		}
	}
	if code := TimeoutFor(60 * time.Millisecond); code != 14 || code.Duration() != 67108864 {
		t.Errorf("TimeoutFor(60ms) = %d (%v)", code, code.Duration())
	}
}

func TestPSNWraps(t *testing.T) {
	if next := MaxPSN.Add(3); next != 2 || next.Sub(MaxPSN) != 3 || MaxPSN.Sub(next) != -3 {
		t.Errorf("MaxPSN + 3 = %d, which is %d ahead", next, next.Sub(MaxPSN))
	}
}

func TestPKeyMatches(t *testing.T) {
	if !PKey(1).Matches(0x8001) || PKey(1).Matches(1) || PKey(0x8000).Matches(0x8000) || PKey(0x8001).Matches(0x8002) {
		t.Error("a match needs one partition and a full member")
	}
}
