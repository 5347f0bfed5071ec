package ib

import (
	"fmt"
	"strconv"
	"strings"
)

// Rate is the code for a path's static rate, as in a PathRecord or an address.
// Zero means the full rate of the port.
type Rate uint8

var rateGbps = [...]float64{2: 2.5, 10, 30, 5, 20, 40, 60, 80, 120, 14, 56, 112, 168, 25, 100, 200, 300, 28, 50, 400, 600, 800, 1200}

// RateFor returns the code of the highest rate that is at most gbps, or zero
// if there is none.
func RateFor(gbps float64) Rate {
	var best Rate
	for code, rate := range rateGbps {
		if rate <= gbps && rate > best.Gbps() {
			best = Rate(code)
		}
	}
	return best
}

// Gbps returns the rate, or 0 if r sets none.
func (r Rate) Gbps() float64 {
	if int(r) >= len(rateGbps) {
		return 0
	}
	return rateGbps[r]
}

func (r Rate) String() string {
	if r.Gbps() == 0 {
		return fmt.Sprintf("code %d", uint8(r))
	}
	return fmt.Sprintf("%g Gb/s", r.Gbps())
}

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Rate) UnmarshalText(text []byte) error { return unmarshal(r, text, parseRate) }

func parseRate(s string) (Rate, error) {
	if code, ok := strings.CutPrefix(fold(s), "code "); ok {
		n, err := parseNumber("rate code", code, 8)
		return Rate(n), err
	}
	gbps, err := strconv.ParseFloat(fold(strings.TrimSuffix(fold(s), "gb/s")), 64)
	if r := RateFor(gbps); err == nil && r != 0 && r.Gbps() == gbps {
		return r, nil
	}
	return 0, fmt.Errorf("rate %q is not an InfiniBand rate such as 100 Gb/s", s)
}
