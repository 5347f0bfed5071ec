package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/cluster/job"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// buffer returns the memory that all flows of a process write from and to.
func (o *options) buffer() ([]byte, error) {
	return o.budget.Alloc(int64(max(o.size, probeSize)), "lower --size")
}

// simulate runs a rank for each simulated host.
func (o *options) simulate(ctx context.Context, env *cli.Env) error {
	for _, name := range []string{"leader", "port", "rank", "job"} {
		if o.flags.Changed(name) {
			return cli.Usagef("--%s is for a job of several processes, and the simulator runs all hosts in this one", name)
		}
	}
	o.budget.Simulate()
	buffer, err := o.buffer()
	if err != nil {
		return err
	}
	hosts := env.Hosts
	if hosts == nil {
		hosts = env.Fabric.Hosts()
	}
	l := &leader{options: o, env: env, simulated: hosts}
	for i, h := range hosts {
		var machine host.Host = h
		if env.Trace != 0 {
			machine = trace.Wrap(h, env.Trace, env.Watch)
		}
		r := &rank{options: o, host: machine, buffer: buffer, wanted: o.cabled(h), exact: true}
		defer r.close()
		l.members, l.near = append(l.members, &member{number: i, obey: r.obey}), append(l.near, machine)
	}
	return l.lead(ctx)
}

// cabled returns the ports of a simulated host that have a cable, or what -d asks for.
func (o *options) cabled(h *sim.Host) (ports []portName) {
	for _, adapter := range h.Adapters() {
		for port := range adapter.Node().Linked() {
			name := portName{adapter.Device(), port.Number}
			if o.ports == nil || slices.ContainsFunc(o.ports, name.fits) {
				ports = append(ports, name)
			}
		}
	}
	for _, asked := range o.ports {
		if !slices.ContainsFunc(ports, func(p portName) bool { return p.fits(asked) }) {
			ports = append(ports, asked)
		}
	}
	return ports
}

// launched runs one rank of a job.
func (o *options) launched(ctx context.Context, env *cli.Env) error {
	j, err := o.findJob()
	if err != nil {
		return err
	}
	buffer, err := o.buffer()
	if err != nil {
		return err
	}
	r := &rank{options: o, host: env.Host, buffer: buffer, wanted: o.ports}
	defer r.close()

	// A launcher may end the whole job because one rank has failed, which is
	// when a report is needed most. So the rest stop waiting for it, and hurry.
	work := ctx
	if j.Impatient {
		const grace = 3 * time.Second
		var cancel context.CancelFunc
		work, cancel = context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })()
	}
	for turn, name := range j.Leaders {
		waiting := ctx
		if ctx.Err() != nil {
			waiting = work
		}
		if turn == j.Turn {
			return o.leadJob(work, waiting, env, j, r)
		}
		var link *job.Link
		if link, err = j.Join(waiting, env.Host, name); err == nil {
			err = r.follow(work, link)
		}
		hurried := errors.Is(err, context.Canceled) && work.Err() == nil
		if !hurried && !errors.Is(err, job.ErrLost) {
			return err
		}
		err = fmt.Errorf("the leader on %s %w", name, err)
	}
	return err
}

func (o *options) findJob() (j *job.Job, err error) {
	if o.flags.Changed("ranks") {
		j, err = job.New(o.rank, o.ranks)
	} else if j, err = job.Find(o.getenv); errors.Is(err, job.ErrNoLauncher) {
		err = errors.New("start this command on two or more hosts, with srun or mpirun or with --rank and --ranks; or simulate them with --topology")
	}
	if err != nil {
		return nil, cli.Usagef("%w", err)
	}
	if o.leader != "" {
		j.LeadFrom(o.leader)
	}
	if j.Leaders == nil {
		return nil, cli.Usagef("the launcher names no host, so give the host of rank 0 with --leader")
	}
	j.ID += o.job
	j.Terms, j.Port, j.Timeout = o.terms(), o.tcpPort, o.timeout
	return j, nil
}

// leadJob lets the other ranks in until waiting ends, and leads those that have come.
func (o *options) leadJob(ctx, waiting context.Context, env *cli.Env, j *job.Job, own *rank) (err error) {
	door, err := j.Open(ctx, env.Host, func(err error) { env.Warnf("%v", err) })
	if err != nil {
		return err
	}
	defer func() { door.Close(order{Done: &farewell{OK: err == nil}}) }()
	progress := env.Progress("waiting for ranks", j.Size)
	links := door.Gather(waiting, func(ranks int) { progress.Set(ranks) })
	progress.Done()

	l := &leader{options: o, env: env, job: j, near: []host.Host{env.Host}}
	for number := range j.Size {
		m := &member{number: number}
		switch link := links[number]; {
		case number == j.Rank:
			m.obey = own.obey
		case link != nil:
			m.obey = func(ctx context.Context, o *order) (a answer, err error) {
				link.Send(o)
				err = link.Receive(ctx, &a)
				return a, err
			}
		case j.Turn > 0 && number < j.Rank:
			m.lost = fmt.Sprintf("rank %d never started, or was lost while it led", number)
		default:
			m.lost = fmt.Sprintf("rank %d never started, or could not reach the leader", number)
		}
		l.members = append(l.members, m)
	}
	return l.lead(ctx)
}

// follow obeys a leader until it says farewell.
func (r *rank) follow(ctx context.Context, link *job.Link) error {
	defer link.Close()
	led, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-link.Done()
		cancel()
	}()
	for {
		var o order
		switch err := link.Receive(ctx, &o); {
		case err != nil:
			return err
		case o.Done != nil && o.Done.OK:
			return nil
		case o.Done != nil:
			return cli.Exit(1, nil) // the leader has said why
		}
		a, err := r.obey(led, &o)
		if led.Err() != nil {
			continue // the next message says why
		} else if err != nil {
			return err
		}
		link.Send(a)
	}
}
