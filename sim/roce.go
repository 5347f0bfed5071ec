package sim

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
)

// RoCE is how Ethernet switches and adapters deal with congestion. The zero
// value is a lossless network with DCQCN, and a zero field means its default.
// Sizes are in bytes.
type RoCE struct {
	// Delay is that of each cable; 10 ns by default, which is two metres.
	Delay time.Duration
	// PriorityOf gives a DSCP a priority from 0 to 7. Any other has an eighth of its value.
	PriorityOf map[int]int
	// Weights share a busy link between the priorities. Each is from 1 to 100, or
	// [Strict]. By default 6, which carries CNPs, is strict and the others have 1.
	Weights [8]int

	// Buffer is the memory that a switch's ports share. By default it is 16 MiB,
	// or twice the headroom of all the ports if that is more.
	Buffer int
	// NoPFC turns priority flow control off, so that a full switch drops packets.
	NoPFC bool
	// Lossy turns it off for some priorities.
	Lossy []int
	// Headroom is what each port keeps of the buffer for frames that arrive after it
	// has sent a pause. By default it is enough for the link's rate and delay.
	Headroom int
	// PauseAt is how much a switch holds of one input's priority before it sends
	// a pause, as a multiple of the free buffer; 1/8 by default.
	PauseAt float64
	// DropAt limits the output queue of a lossy priority likewise; 1 by default.
	DropAt float64
	// Watchdog is how long a switch's queue may be paused before it is emptied; 200 ms by default.
	Watchdog   time.Duration
	NoWatchdog bool

	// NoECN has switches mark nothing, which leaves DCQCN idle.
	NoECN bool
	// The chance of a mark rises from 0 at a queue of MarkFrom to MarkProbability at
	// MarkAll, and above that is 1. The defaults are 5,000 and 200,000 for each
	// 40 Gb/s of the link, and 0.01.
	MarkFrom, MarkAll int
	MarkProbability   float64
	DCQCN             DCQCN
}

// ErrRoCESettings matches the error of [New] for a [RoCE] that cannot work.
var ErrRoCESettings = errors.New("these RoCE settings cannot work")

// Strict is the weight of a priority that goes before all that have another. Of two, the higher goes first.
const Strict = -1

// DCQCN is how an adapter slows a QP whose packets are marked, and lets it
// recover. A zero field means a ConnectX's default. The comments give that,
// and the parameter's name in mlx5.
type DCQCN struct {
	// Off has senders ignore CNPs.
	Off bool
	// CNPGap is the least time between a QP's CNPs: 4 µs, np_min_time_between_cnps.
	CNPGap time.Duration
	// G is how fast alpha, the estimate of congestion, moves: 5/1024, rp_dce_tcp_g.
	G float64
	// AlphaPeriod is how often it moves: 1 µs, rp_dce_tcp_rtt.
	AlphaPeriod time.Duration
	// CutGap is the least time between cuts of the rate: 4 µs, rp_rate_reduce_monitor_period.
	CutGap time.Duration
	// Timer is the time between steps of recovery: 300 µs, rp_time_reset.
	Timer time.Duration
	// Bytes is how many also make a step: 32767 × 64, rp_byte_reset.
	Bytes int
	// FastSteps is how many steps come before the target rate grows: 1, rp_threshold.
	FastSteps int
	// AdditiveMbps and HyperMbps are what it then grows by: 5 and 50, rp_ai_rate and rp_hai_rate.
	AdditiveMbps, HyperMbps float64
	// MinMbps is the lowest rate: 1, rp_min_rate.
	MinMbps float64
	// ClampTarget has every cut set the target, and not only the first after a step: rp_clamp_tgt_rate.
	ClampTarget bool
}

// Priority returns that of packets with a traffic class, whose top six bits are the DSCP.
func (r RoCE) Priority(trafficClass uint8) int {
	if priority, given := r.PriorityOf[int(trafficClass>>2)]; given {
		return priority
	}
	return int(trafficClass >> 5)
}

// RoCE returns the fabric's settings, with each default filled in that does not depend on a link or switch.
func (f *Fabric) RoCE() RoCE { return f.config.RoCE.withDefaults() }

func (r RoCE) withDefaults() RoCE {
	r.PriorityOf, r.Lossy = maps.Clone(r.PriorityOf), slices.Clone(r.Lossy)
	for priority, usual := range [...]int{1, 1, 1, 1, 1, 1, Strict, 1} {
		orDefault(&r.Weights[priority], usual)
	}
	orDefault(&r.Delay, 10*time.Nanosecond)
	orDefault(&r.PauseAt, 1.0/8)
	orDefault(&r.DropAt, 1)
	orDefault(&r.Watchdog, 200*time.Millisecond)
	orDefault(&r.MarkProbability, 0.01)
	d := &r.DCQCN
	orDefault(&d.CNPGap, 4*time.Microsecond)
	orDefault(&d.G, 5.0/1024)
	orDefault(&d.AlphaPeriod, time.Microsecond)
	orDefault(&d.CutGap, 4*time.Microsecond)
	orDefault(&d.Timer, 300*time.Microsecond)
	orDefault(&d.Bytes, 32767*64)
	orDefault(&d.FastSteps, 1)
	orDefault(&d.AdditiveMbps, 5)
	orDefault(&d.HyperMbps, 50)
	orDefault(&d.MinMbps, 1)
	return r
}

func orDefault[T comparable](field *T, usual T) { *field = cmp.Or(*field, usual) }

// within refuses a value that is outside its range, or is not a number.
func within[T cmp.Ordered](name string, value, least, most T) error {
	if value >= least && value <= most {
		return nil
	}
	return fmt.Errorf("%s is %v; it must be from %v to %v", name, value, least, most)
}

// check looks at each field by itself. Package ethernet finds what does not fit a switch.
func (r RoCE) check() error {
	const mostDSCP, mostPriority, mostMbps, tiny = 63, ethernet.Priorities - 1, 1e6, 1.0 / (1 << 20)
	d := r.DCQCN
	all := []error{
		within("the cables' delay", r.Delay, time.Nanosecond, time.Millisecond),
		within("the buffer", r.Buffer, 0, ethernet.MaxBuffer),
		within("the headroom", r.Headroom, 0, ethernet.MaxBuffer),
		within("the threshold of pauses", r.PauseAt, 1.0/1024, 1024),
		within("the threshold of drops", r.DropAt, 1.0/1024, 1024),
		within("the watchdog's time", r.Watchdog, 10*time.Microsecond, time.Hour),
		within("the queue at which marks begin", r.MarkFrom, 0, ethernet.MaxBuffer),
		within("the queue at which all is marked", r.MarkAll, 0, ethernet.MaxBuffer),
		within("the probability of a mark", r.MarkProbability, 0, 1),
		within("the gap between CNPs", d.CNPGap, time.Nanosecond, time.Second),
		within("DCQCN's g", d.G, tiny, 1),
		within("the period of alpha", d.AlphaPeriod, time.Nanosecond, time.Second),
		within("the gap between cuts", d.CutGap, time.Nanosecond, time.Second),
		within("DCQCN's timer", d.Timer, time.Microsecond, time.Second),
		within("DCQCN's byte counter", d.Bytes, 64, 1<<30),
		within("the number of fast steps", d.FastSteps, 1, 31),
		within("the additive step in Mb/s", d.AdditiveMbps, 0.001, mostMbps),
		within("the hyper step in Mb/s", d.HyperMbps, 0.001, mostMbps),
		within("the lowest rate in Mb/s", d.MinMbps, 0.001, mostMbps),
	}
	for _, dscp := range slices.Sorted(maps.Keys(r.PriorityOf)) {
		all = append(all, within("a DSCP", dscp, 0, mostDSCP), within(fmt.Sprint("the priority of DSCP ", dscp), r.PriorityOf[dscp], 0, mostPriority))
	}
	for _, priority := range r.Lossy {
		all = append(all, within("a lossy priority", priority, 0, mostPriority))
	}
	for priority, weight := range r.Weights {
		if weight != Strict {
			all = append(all, within(fmt.Sprint("the weight of priority ", priority), weight, 1, ethernet.MaxWeight))
		}
	}
	return cmp.Or(all...)
}

func (r RoCE) settings(seed uint64) ethernet.Settings {
	s := ethernet.Settings{
		Seed: seed, Delay: r.Delay, Weights: r.Weights, Buffer: r.Buffer, Headroom: r.Headroom, PauseAt: r.PauseAt, DropAt: r.DropAt,
		ECN: !r.NoECN, MarkFrom: r.MarkFrom, MarkAll: r.MarkAll, MarkProbability: r.MarkProbability, DCQCN: ethernet.DCQCN(r.DCQCN),
	}
	if !r.NoWatchdog {
		s.Watchdog = r.Watchdog
	}
	for dscp := range s.PriorityOf {
		s.PriorityOf[dscp] = uint8(r.Priority(uint8(dscp << 2)))
	}
	for priority, weight := range r.Weights {
		if weight == Strict {
			s.Strict |= 1 << priority
		}
		if !r.NoPFC && !slices.Contains(r.Lossy, priority) {
			s.Lossless |= 1 << priority
		}
	}
	return s
}

// configureEthernet checks the settings even if the fabric has no Ethernet.
func (f *Fabric) configureEthernet() error {
	f.config.RoCE = f.RoCE()
	err := f.config.RoCE.check()
	if f.ethernet = ethernet.NetworkOf(f.network); err == nil && f.ethernet != nil {
		err = f.ethernet.Configure(f.config.RoCE.settings(f.config.Seed))
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrRoCESettings, err)
	}
	return nil
}
