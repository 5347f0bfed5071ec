package faultflag

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
)

// RoCEUsage is the help of --roce.
const RoCEUsage = "simulator: change Ethernet's `SETTINGS`, such as pfc=off,buffer=1M (default lossless with DCQCN)" + `
  pfc=on|off|PRIORITY+...  buffer=SIZE  headroom=SIZE  watchdog=TIME|off
  pause-at=RATIO  drop-at=RATIO  delay=TIME  dscp=DSCP:PRIORITY+...
  weights=W:W:W:W:W:W:W:W, each a number or strict
  ecn=on|off  mark-from=SIZE  mark-all=SIZE  mark-probability=RATE
  dcqcn=on|off  cnp-gap=TIME  g=RATIO  alpha-period=TIME  cut-gap=TIME
  timer=TIME  bytes=SIZE  fast-steps=N  clamp-target=on|off
  additive-mbps=N  hyper-mbps=N  min-mbps=N`

const priorities = len(sim.RoCE{}.Weights)

var readSwitch = named(map[string]bool{"on": true, "off": false})

// ParseRoCE reads the text of --roce, which has the form of a fault's keys. To the
// simulator a zero means the default, so none is taken here.
func ParseRoCE(text string) (r sim.RoCE, _ error) {
	if len(text) > longest {
		return r, fmt.Errorf("--roce has %d bytes, and may have %d", len(text), longest)
	}
	s := &spec{kind: "it", values: map[string]string{}}
	s.err = s.addFields(strings.Split(text, ","))
	if len(s.values) == 0 {
		s.failf("write KEY=VALUE, such as pfc=off")
	}
	if s.err == nil {
		r = s.roce()
		s.refuseUnread()
	}
	if s.err != nil {
		return sim.RoCE{}, fmt.Errorf("--roce %q: %w", text, s.err)
	}
	return r, nil
}

func (s *spec) roce() (r sim.RoCE) {
	size := func(key string) int { return valueOr(s, key, 0, readSize(1)) }
	span := func(key string) time.Duration { return valueOr(s, key, 0, positive(readTime)) }
	ratio := func(key string) float64 { return valueOr(s, key, 0, positive(readRatio)) }

	r.Lossy = valueOr(s, "pfc", nil, readLossy)
	if len(r.Lossy) == priorities {
		r.NoPFC, r.Lossy = true, nil
	}
	r.Buffer, r.Headroom = size("buffer"), size("headroom")
	r.Watchdog = valueOr(s, "watchdog", 0, func(text string) (time.Duration, error) {
		if on, err := readSwitch(text); err == nil {
			r.NoWatchdog = !on
			return 0, nil
		}
		return positive(readTime)(text)
	})
	r.PauseAt, r.DropAt, r.Delay = ratio("pause-at"), ratio("drop-at"), span("delay")
	r.PriorityOf, r.Weights = valueOr(s, "dscp", nil, readDSCPs), valueOr(s, "weights", r.Weights, readWeights)
	r.NoECN = !valueOr(s, "ecn", true, readSwitch)
	r.MarkFrom, r.MarkAll, r.MarkProbability = size("mark-from"), size("mark-all"), valueOr(s, "mark-probability", 0, positive(readRate))
	r.DCQCN = sim.DCQCN{
		Off: !valueOr(s, "dcqcn", true, readSwitch), CNPGap: span("cnp-gap"), G: ratio("g"), AlphaPeriod: span("alpha-period"), CutGap: span("cut-gap"),
		Timer: span("timer"), Bytes: size("bytes"), FastSteps: valueOr(s, "fast-steps", 0, positive(readCount)), ClampTarget: valueOr(s, "clamp-target", false, readSwitch),
		AdditiveMbps: ratio("additive-mbps"), HyperMbps: ratio("hyper-mbps"), MinMbps: ratio("min-mbps"),
	}
	return r
}

func positive[T ~int | ~int64 | ~float64](read func(string) (T, error)) func(string) (T, error) {
	return func(text string) (T, error) {
		v, err := read(text)
		if err == nil && v <= 0 {
			err = fmt.Errorf("%q is not above zero", text)
		}
		return v, err
	}
}

func readRatio(text string) (float64, error) {
	above, below, divided := strings.Cut(squeeze(text), "/")
	if !divided {
		below = "1"
	}
	numerator, err := strconv.ParseFloat(above, 64)
	denominator, err2 := strconv.ParseFloat(below, 64)
	ratio := numerator / denominator
	if err != nil || err2 != nil || math.IsNaN(ratio) || math.IsInf(ratio, 0) {
		return 0, fmt.Errorf("%q is not a number, such as 2, 0.5 or 1/16", text)
	}
	return ratio, nil
}

func readPriority(text string) (int, error) {
	n, err := readNumber(text, 0, uint64(priorities-1))
	return int(n), err
}

// readLossy reads which priorities have PFC, and returns the others.
func readLossy(text string) (lossy []int, _ error) {
	for priority := range priorities {
		lossy = append(lossy, priority)
	}
	switch fold(text) {
	case "on":
		return nil, nil
	case "off":
		return lossy, nil
	}
	for field := range strings.SplitSeq(squeeze(text), "+") {
		lossless, err := readPriority(field)
		if err != nil {
			return nil, fmt.Errorf("%q is not on, off, or priorities from 0 to %d such as 3+4", text, priorities-1)
		}
		lossy = slices.DeleteFunc(lossy, func(priority int) bool { return priority == lossless })
	}
	return lossy, nil
}

func readDSCPs(text string) (map[int]int, error) {
	const mostDSCP = 63
	priorityOf := map[int]int{}
	for field := range strings.SplitSeq(squeeze(text), "+") {
		from, to, _ := strings.Cut(field, ":")
		dscp, err := readNumber(from, 0, mostDSCP)
		priority, err2 := readPriority(to)
		if err != nil || err2 != nil {
			return nil, fmt.Errorf("%q is not a DSCP from 0 to %d and a priority from 0 to %d, such as 26:3", field, mostDSCP, priorities-1)
		}
		if _, repeated := priorityOf[int(dscp)]; repeated {
			return nil, fmt.Errorf("DSCP %d is given twice", dscp)
		}
		priorityOf[int(dscp)] = priority
	}
	return priorityOf, nil
}

func readWeights(text string) (weights [priorities]int, err error) {
	fields := strings.Split(squeeze(text), ":")
	if len(fields) != priorities {
		return weights, fmt.Errorf("%q is not %d weights, such as 1:1:1:4:1:1:strict:1", text, priorities)
	}
	for i, field := range fields {
		if field == "strict" {
			weights[i] = sim.Strict
		} else if weights[i], err = positive(readCount)(field); err != nil {
			return weights, err
		}
	}
	return weights, nil
}
