// Package meet is how the client and the server of a tool with two ends find each other.
package meet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Run runs the end that a command's SERVER argument asks for, or on the simulator both. The server's own end gets no name.
func Run(ctx context.Context, env *cli.Env, args []string, end func(ctx context.Context, env *cli.Env, server string) error) error {
	at := func(server string) cli.End {
		return func(ctx context.Context, env *cli.Env) error { return end(ctx, env, server) }
	}
	if len(args) == 0 && env.Simulated() {
		return env.BothEnds(ctx, at(""), at(env.Peer.Name()))
	} else if len(args) == 0 {
		return end(ctx, env, "")
	}
	server := strings.TrimSpace(args[0])
	switch _, port, err := net.SplitHostPort(server); {
	case server == "": // an unset shell variable must not turn a client into a server
		return cli.Usagef("the server's name is empty")
	case err == nil:
		return cli.Usagef("give the server alone, and its port as -p %s", port)
	case env.Simulated():
		return cli.Usagef("the simulator runs both ends, so it takes no SERVER; choose their hosts with --host and --peer")
	}
	return end(ctx, env, server)
}

// Address joins a host, which may be empty, and a port.
func Address(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

// Insist calls connect again for a while if nobody listens, since scripts start both ends at once.
// alike names the flags that say where the server listens.
func Insist(ctx context.Context, address, alike string, timeout time.Duration, connect func(context.Context) error) error {
	const grace, pause = 3 * time.Second, 50 * time.Millisecond
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for start := time.Now(); ; time.Sleep(pause) {
		switch err := connect(limited); {
		case err == nil:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case !errors.Is(err, syscall.ECONNREFUSED):
			return fmt.Errorf("couldn't connect to %s: %w", address, err)
		case time.Since(start)+2*pause > min(grace, timeout):
			return fmt.Errorf("couldn't connect to %s: %w\nstart the server there first: the same command with no host, and the same %s", address, err, alike)
		}
	}
}

// Dial is [Insist] for TCP.
func Dial(ctx context.Context, h host.Host, address, alike string, timeout time.Duration) (conn net.Conn, err error) {
	err = Insist(ctx, address, alike, timeout, func(ctx context.Context) (err error) {
		conn, err = h.Dial(ctx, address)
		return err
	})
	return conn, err
}

// Accept listens on a TCP port, calls waiting, and waits for one client for as long as it takes.
func Accept(ctx context.Context, h host.Host, port int, waiting func()) (net.Conn, error) {
	listener, err := h.Listen(ctx, Address("", port))
	if err != nil {
		return nil, fmt.Errorf("couldn't listen to port %d: %w", port, err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	waiting()
	conn, err := listener.Accept()
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return conn, nil
}

// Probe makes an idle connection fail with ETIMEDOUT about that long after the peer's host has vanished,
// where Go's default is 2.5 minutes. It is for a peer that sends no sign of life.
func Probe(conn net.Conn, timeout time.Duration) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		const probes = 3
		pause := min(timeout/(probes+1), time.Hour) // which is rounded up to seconds
		// If that fails, the default stays.
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: pause, Interval: pause, Count: probes})
	}
}
