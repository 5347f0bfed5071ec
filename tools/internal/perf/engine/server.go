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

// serve is the server. It notes what its one client asks for.
func (o *options) serve(ctx context.Context, env *cli.Env, w *work) error {
	if _, err := o.vetHost(ctx, env); err != nil {
		return err
	}
	conn, err := meet.Accept(ctx, env.Host, o.port, func() {
		if !env.Simulated() {
			env.Notef("waiting for a client on port %d", o.port)
		}
	})
	if err != nil {
		return err
	}
	meet.Probe(conn, o.timeout) // the client says nothing while it transfers
	t := newTalk(ctx, conn)
	defer t.close()
	if err = o.answer(ctx, env, t, w); err != nil {
		_ = t.say(line{Error: err.Error()}) // the client may have gone
	}
	return err
}

func (o *options) answer(ctx context.Context, env *cli.Env, t *talk, w *work) (err error) {
	_ = t.conn.SetReadDeadline(time.Now().Add(o.timeout)) // a broken connection shows in the read
	request, err := t.hear()
	if *w = request.Work; err != nil || w.check() != nil {
		return cmp.Or(err, w.check())
	}
	_ = t.conn.SetReadDeadline(time.Time{}) // the transfers may take any time

	secret := env.Host.Secret()
	config := o.config(env, secret[:])
	config.Listen = meet.Address("", o.port)
	e, err := transfer.New(ctx, env.Host, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	buffer, err := register(e, o.budget, w.Size)
	if err != nil {
		return err
	}
	own := pages{buffer.Bytes(), w.ranges(), true}
	for answer := (line{Secret: secret[:], Buffer: buffer.Descriptor()}); err == nil; answer = (line{}) {
		switch request, err = t.ask(answer); {
		case err != nil:
		case request.Done:
			return t.say(line{})
		case w.Read:
			own.fill(request.Round)
		default:
			err = own.verify(request.Round)
		}
	}
	return err
}
