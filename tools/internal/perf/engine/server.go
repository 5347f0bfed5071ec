package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

func (o *options) server(ctx context.Context, env *cli.Env) error {
	// A host that cannot serve should say so now, and not when a client comes.
	trial, err := transfer.New(ctx, env.Host, o.config(env, nil))
	if err != nil {
		return err
	}
	if err := trial.Close(); err != nil {
		return err
	}
	conn, err := o.accept(ctx, env)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	t := newTalk(ctx, conn)
	defer t.close()
	w, err := o.serve(ctx, env, t)
	switch {
	case err != nil && ctx.Err() == nil && t.say(line{Error: err.Error()}) == nil && env.Simulated():
		_, _ = t.hear() // the client reports it, and then hangs up
		return nil
	case err != nil:
		return cmp.Or(ctx.Err(), err)
	case env.JSON:
		return env.WriteJSON(struct {
			OK bool `json:"ok"`
			work
		}{true, w})
	}
	_, err = fmt.Fprintf(env.Stdout, "served transfers of %s; the client has the result\n", bytesize.Format(w.Size))
	return err
}

func (o *options) accept(ctx context.Context, env *cli.Env) (net.Conn, error) {
	listener, err := env.Host.Listen(ctx, ":"+strconv.Itoa(o.port))
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if !env.Simulated() {
		env.Notef("waiting for a client on port %d", o.port)
	}
	return listener.Accept()
}

func (o *options) serve(ctx context.Context, env *cli.Env, t *talk) (w work, err error) {
	_ = t.conn.SetReadDeadline(time.Now().Add(o.timeout)) // a broken connection shows in the read
	request, err := t.hear()
	if w = request.Work; err != nil || w.check() != nil {
		return w, cmp.Or(err, w.check())
	}
	_ = t.conn.SetReadDeadline(time.Time{}) // the transfers may take any time

	secret := env.Host.Secret()
	config := o.config(env, secret[:])
	config.Listen = ":" + strconv.Itoa(o.port)
	e, err := transfer.New(ctx, env.Host, config)
	if err != nil {
		return w, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	buffer, err := register(e, o.budget, w.Size)
	if err != nil {
		return w, err
	}
	own := pages{buffer.Bytes(), w.ranges(), true}
	for answer := (line{Secret: secret[:], Buffer: buffer.Descriptor()}); err == nil; answer = (line{}) {
		switch request, err = t.ask(answer); {
		case err != nil:
		case request.Done:
			return w, t.say(line{})
		case w.Read:
			own.fill(request.Round)
		default:
			err = own.verify(request.Round)
		}
	}
	return w, err
}
