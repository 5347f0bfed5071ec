package traffic

import (
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Latencies gathers times, in memory that does not grow with their number.
type Latencies struct {
	histogram     *hdrhistogram.Histogram
	least, most   time.Duration
	count         int64
	mean, squares float64 // of the deviations, by Welford's method
}

// NewLatencies returns an empty set.
func NewLatencies() *Latencies {
	const digits = 3
	return &Latencies{histogram: hdrhistogram.New(1, int64(time.Hour), digits), least: math.MaxInt64}
}

// Add adds a time. It allocates nothing.
func (l *Latencies) Add(d time.Duration) {
	_ = l.histogram.RecordValue(int64(min(max(d, 0), time.Hour))) // which is within its range
	l.count, l.least, l.most = l.count+1, min(l.least, d), max(l.most, d)
	before := float64(d) - l.mean
	l.mean += before / float64(l.count)
	l.squares += before * (float64(d) - l.mean)
}

// Count returns how many times there are.
func (l *Latencies) Count() int64 { return l.count }

// Summary describes times in microseconds. The percentiles are good to 0.1%, and the rest is exact.
type Summary struct {
	Min   float64 `json:"min"`
	Mean  float64 `json:"mean"`
	Stdev float64 `json:"stdev"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P99   float64 `json:"p99"`
	P999  float64 `json:"p99_9"`
	Max   float64 `json:"max"`
}

// Summary describes one transfer, where each time was of so many in a row.
func (l *Latencies) Summary(transfers int) Summary {
	if l.count == 0 {
		return Summary{}
	}
	unit := float64(time.Microsecond) * float64(transfers)
	at := func(percent float64) float64 {
		return float64(min(max(time.Duration(l.histogram.ValueAtPercentile(percent)), l.least), l.most)) / unit
	}
	return Summary{
		Min: float64(l.least) / unit, Mean: l.mean / unit, Stdev: math.Sqrt(l.squares/float64(l.count)) / unit,
		P50: at(50), P90: at(90), P99: at(99), P999: at(99.9), Max: float64(l.most) / unit,
	}
}
