package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

const (
	defaultIterations = 100
	// settle lets the other rails connect after the first. On the simulator they all connect at once.
	settle = 200 * time.Millisecond
	// slowestCheck is a rate in bytes a second at which any server can pin or verify memory.
	slowestCheck = 1 << 20
)

// measure is the client.
func (o *options) measure(ctx context.Context, env *cli.Env, address string, r *result) (err error) {
	if r.Traffic, err = o.vetHost(ctx, env); err != nil {
		return err
	}
	conn, err := meet.Dial(ctx, env.Host, address, "-p", o.timeout)
	if err != nil {
		return err
	}
	t := newTalk(ctx, conn)
	defer t.close()
	offer, err := o.ask(t, line{Work: o.work})
	if err != nil {
		return err
	}
	e, err := transfer.New(ctx, env.Host, o.config(env, offer.Secret))
	if err != nil {
		return err
	}
	defer func() {
		r.setRails(e.Rails())
		err = errors.Join(err, e.Close())
	}()
	buffer, err := register(e, o.budget, o.Size)
	if err != nil {
		return err
	}
	peer, err := e.Dial(ctx, address)
	if err != nil {
		return err
	}
	env.NoteTraffic(r.Traffic)
	own, iterations := pages{buffer.Bytes(), o.ranges(), false}, cmp.Or(o.iterations, 1)
	if !env.Simulated() {
		iterations = cmp.Or(o.iterations, defaultIterations)
		time.Sleep(settle)
	}
	move := func() error {
		start := time.Now()
		defer func() { r.elapsed += time.Since(start) }()
		if o.Read {
			return peer.ReadBatch(ctx, buffer, offer.Buffer, own.ranges)
		}
		return peer.WriteBatch(ctx, offer.Buffer, buffer, own.ranges)
	}
	progress := env.Progress("transfers", iterations)
	defer progress.Done()
	for round := range iterations {
		if err := o.round(t, own, round, move); err != nil {
			return err
		}
		r.Iterations++
		progress.Set(r.Iterations)
	}
	_, err = o.ask(t, line{Done: true})
	return err
}

// round makes one transfer. With --verify, its source is filled before and its destination checked after.
func (o *options) round(t *talk, own pages, round int, move func() error) error {
	if !o.Verify {
		return move()
	}
	atServer := func() error {
		_, err := o.ask(t, line{Round: round})
		return err
	}
	steps := []func() error{atServer, move, func() error { return own.verify(round) }}
	if !o.Read {
		own.fill(round)
		steps = []func() error{move, atServer}
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (o *options) ask(t *talk, l line) (line, error) {
	limit := o.timeout + time.Duration(min(o.Size/slowestCheck, 3600))*time.Second
	_ = t.conn.SetDeadline(time.Now().Add(limit)) // a broken connection shows in the call
	return t.ask(l)
}
