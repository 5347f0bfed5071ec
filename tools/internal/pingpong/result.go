package pingpong

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// result is what an end reports, and its JSON.
type result struct {
	Local       []address `json:"local"`
	Remote      []address `json:"remote"`
	Bytes       int64     `json:"bytes"` // in both directions
	Iterations  int       `json:"iterations"`
	Seconds     float64   `json:"seconds"`
	MbitPerSec  float64   `json:"mbit_per_sec"`
	UsecPerIter float64   `json:"usec_per_iter"`
	ReceiveGaps *gaps     `json:"receive_clock_cycles,omitempty"`
	Modelled    bool      `json:"modelled"`
	cli.Traffic
	lastReceived uint64
}

// gaps describes the adapter's clock cycles between one receive and the next.
type gaps struct {
	Max     uint64  `json:"max"`
	Min     uint64  `json:"min"`
	Average float64 `json:"average"`
	count   int
}

func (r *result) stamp(now uint64) {
	gap := now - r.lastReceived
	r.lastReceived = now
	g := r.ReceiveGaps
	if g == nil {
		r.ReceiveGaps = &gaps{}
		return
	}
	g.count++
	if g.count == 1 {
		g.Min = gap
	}
	g.Min, g.Max = min(g.Min, gap), max(g.Max, gap)
	g.Average += (float64(gap) - g.Average) / float64(g.count)
}

func (r *result) finish(size, iterations int, elapsed time.Duration) {
	r.Bytes, r.Iterations = 2*int64(size)*int64(iterations), iterations
	r.Seconds = max(elapsed, time.Nanosecond).Seconds()
	r.MbitPerSec = float64(r.Bytes) * 8 / 1e6 / r.Seconds
	r.UsecPerIter = r.Seconds * 1e6 / float64(iterations)
}

func (e *end) printLocal() {
	beforeGID := ","
	if e.transport == uverbs.UD {
		beforeGID = ":"
	}
	e.printAddresses("local", beforeGID, e.result.Local)
}

func (e *end) printRemote() { e.printAddresses("remote", ",", e.result.Remote) }

func (e *end) printAddresses(label, beforeGID string, addresses []address) {
	if e.env.JSON {
		return
	}
	for _, a := range addresses {
		fmt.Fprint(e.env.Stdout, a.line(label, beforeGID))
	}
}

func (e *end) printResult() error {
	r := &e.result
	r.Modelled = e.env.Modelled()
	if e.env.JSON {
		return e.env.WriteJSON(r)
	}
	text := fmt.Sprintf("%d bytes in %.2f seconds = %.2f Mbit/sec\n%d iters in %.2f seconds = %.2f usec/iter\n",
		r.Bytes, r.Seconds, r.MbitPerSec, r.Iterations, r.Seconds, r.UsecPerIter)
	if g := r.ReceiveGaps; g != nil && g.count > 0 {
		text += fmt.Sprintf("Max receive completion clock cycles = %d\nMin receive completion clock cycles = %d\n"+
			"Average receive completion clock cycles = %f\n", g.Max, g.Min, g.Average)
	}
	_, err := fmt.Fprint(e.env.Stdout, text)
	if e.env.Simulated() && e.isClient() {
		e.env.Notef("the times are modelled by the simulator")
	}
	return err
}
