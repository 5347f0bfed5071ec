package fabtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// ownOptions returns the options of the end that runs in env.
func (o *options) ownOptions(env *cli.Env) harness.Options {
	own := o.Options
	own.Device, own.Port = env.Port.Device, env.Port.Number
	own.Partition, own.Class = env.Traffic.PKey.Partition(), env.Traffic.Class
	if o.Setup == harness.CM && env.Port.Addr.IsValid() {
		own.Device = "" // on the simulator the addresses have settled it
	}
	return own
}

// call is the client.
func (o *options) call(ctx context.Context, env *cli.Env, server string) error {
	if done, err := o.settledAlone(env); done {
		return err
	}
	own := o.ownOptions(env)
	own.Server = server
	if o.Setup == harness.CM && env.PeerPort.Addr.IsValid() && !own.Source.IsValid() {
		own.Source, own.Server = env.Port.Addr, env.PeerPort.Addr.String()
	}
	conn, err := harness.Dial(ctx, env.Host, own)
	if err != nil {
		return err
	}
	return o.converse(ctx, env, own, conn)
}

// serve takes clients in turn, and returns the first one's failure.
func (o *options) serve(ctx context.Context, env *cli.Env) (failure error) {
	own := o.ownOptions(env)
	if env.Simulated() {
		own.Source = netip.Addr{} // -s is the client's, and so is the report
		env.Stderr = io.Discard
		o = new(*o)
		o.plot = ""
	}
	if done, err := o.settledAlone(env); done && env.Simulated() {
		return nil // the client says the same
	} else if done {
		return err
	}
	listener, err := harness.Listen(ctx, env.Host, own)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()

	for client := range o.clients {
		env.Notef("Waiting for a client on %v", listener.Addr())
		conn, err := listener.Accept()
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		if err = o.converse(ctx, env, own, conn); err != nil && ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil && o.clients > 1 {
			env.Warnf("client %d: %v", client+1, err)
		}
		failure = cmp.Or(failure, err)
	}
	if env.Simulated() {
		return nil // the client has heard of any failure, and reports it
	}
	return failure
}

// settledAlone handles what needs no peer: one test that does not apply, or a host with no device.
func (o *options) settledAlone(env *cli.Env) (bool, error) {
	if err := o.tests[0].Applies(o.Terms); err != nil && !o.all {
		r := newReport(o, env)
		r.begin(o.tests[0])
		r.end(err)
		return true, r.finish()
	}
	if devices, err := env.Host.Devices(); err != nil || len(devices) == 0 {
		return true, cmp.Or(err, uverbs.ErrNoDevice)
	}
	return false, nil
}

func (o *options) converse(ctx context.Context, env *cli.Env, own harness.Options, conn net.Conn) error {
	session, err := harness.NewSession(ctx, env.Host, own, conn)
	if err != nil {
		return err
	}
	defer session.Close()
	r := newReport(o, env)
	for _, test := range o.tests {
		r.begin(test)
		if err = test.Applies(own.Terms); err == nil {
			err = session.Run(ctx, test, r.chatter(), r.measured)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		r.end(err)
	}
	r.Traffic = session.Used
	env.NoteTraffic(session.Used)
	return r.finish()
}

// withExitCode gives an error fabtests' exit code: its errno.
func withExitCode(err error) error {
	errno := syscall.EIO
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if _, notRun := errors.AsType[harness.NotRunError](err); notRun {
		return cli.Exit(int(abi.ErrnoNumber(syscall.ENODATA)), fmt.Errorf("not run: %w", err))
	}
	if found, ok := errors.AsType[syscall.Errno](err); ok {
		errno = found
	} else if errors.Is(err, context.DeadlineExceeded) {
		errno = syscall.ETIMEDOUT
	} else if errors.Is(err, uverbs.ErrNoDevice) {
		errno = syscall.ENODEV
	}
	// These would read as a usage error, or as "not run".
	code := int(abi.ErrnoNumber(errno))
	if code > 255 || errno == syscall.ENOENT || errno == syscall.ENODATA || errno == syscall.ENOSYS {
		code = 1
	}
	return cli.Exit(code, err)
}
