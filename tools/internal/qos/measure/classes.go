package measure

import (
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	maxDSCP = 63
	// By default, adapters and switches give each priority so many DSCPs in turn.
	dscpsPerPriority = 8
	priorities       = 8
)

// class is how one flow is marked. InfiniBand goes by the SL, and Ethernet by the DSCP.
type class struct {
	sl      ib.SL
	traffic uint8 // the traffic class, whose top six bits are the DSCP
}

// classes returns what the flags ask for on a port of that kind.
func (o *options) classes(env *cli.Env, layer ib.LinkLayer) (all []class, _ error) {
	switch {
	case o.dscps != nil && layer != ib.Ethernet:
		return nil, errors.New("--dscp is for RoCE; on this port, give the classes with --sl")
	case o.dscps != nil && env.Traffic.Class != nil:
		return nil, cli.Usagef("--dscp and --tclass both set the traffic class; give one")
	case env.Traffic.Class != nil && len(o.levels) > 1:
		env.Warnf("with --tclass all flows have one DSCP, and so one priority")
	}
	for _, dscp := range o.dscps {
		all = append(all, class{ib.SL(dscp / dscpsPerPriority), uint8(dscp << 2)})
	}
	for _, sl := range o.levels {
		c := class{sl, env.Traffic.ClassByte()}
		if layer == ib.Ethernet && env.Traffic.Class == nil {
			c.traffic = uint8(sl) % priorities * dscpsPerPriority << 2
		}
		all = append(all, c)
	}
	return all, nil
}

func checkDSCPs(dscps []int) error {
	if len(dscps) == 0 || len(dscps) > int(ib.MaxSL)+1 {
		return fmt.Errorf("give 1 to %d", ib.MaxSL+1)
	}
	for i, dscp := range dscps {
		if dscp < 0 || dscp > maxDSCP {
			return fmt.Errorf("DSCP %d is not from 0 to %d", dscp, maxDSCP)
		} else if slices.Contains(dscps[:i], dscp) {
			return fmt.Errorf("DSCP %d is given twice", dscp)
		}
	}
	return nil
}

// prioritize adds each flow's DSCP. Only the simulator tells what its priority is, and how a link is shared.
func (r *report) prioritize(classes []class, fabric *sim.Fabric) {
	for i, c := range classes {
		r.Flows[i].DSCP = new(int(c.traffic >> 2))
	}
	if fabric == nil {
		return
	}
	settings := fabric.RoCE()
	var users [priorities]float64
	for i, c := range classes {
		r.Flows[i].Priority = new(settings.Priority(c.traffic))
		users[*r.Flows[i].Priority]++
	}
	var weights [priorities]float64
	total := 0.0
	for priority, weight := range settings.Weights {
		if users[priority] > 0 && weight != sim.Strict {
			weights[priority], total = float64(weight), total+float64(weight)
		}
	}
	for priority, weight := range settings.Weights {
		if users[priority] > 0 && weight == sim.Strict { // the highest takes all
			weights, total = [priorities]float64{}, 1
			weights[priority] = 1
		}
	}
	for i, f := range r.Flows {
		r.Flows[i].Predicted = new(weights[*f.Priority] / total / users[*f.Priority])
	}
}
