package harness

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Session is a control connection between two ends, over which they run tests
// in step. It is a stream over RDMA, or TCP with -b and -E, and carries lines of JSON.
type Session struct {
	// Used is how the tests have marked their packets. It has no P_Key before the first has connected.
	Used cli.Traffic

	host    host.Host
	options Options
	conn    net.Conn
	sending sync.Mutex

	peerTimeout time.Duration

	in      chan message // closed when the connection has ended
	readErr error
	closing chan struct{}
	ended   chan struct{} // read has returned
	broken  error         // why no further test can run
}

type message struct {
	Protocol int             `json:"fabtest,omitempty"` // with the terms as Value, and Timeout
	Timeout  time.Duration   `json:"timeout,omitempty"`
	Value    json.RawMessage `json:"value,omitempty"`
	Beat     bool            `json:"beat,omitempty"` // the sender has made progress
	Verdict  *verdict        `json:"verdict,omitempty"`
}

const protocol = 2

var errPeerGone = fmt.Errorf("the peer has gone: %w", syscall.ECONNRESET)

func (o *Options) streamConfig() cm.StreamConfig {
	config := o.CMConfig()
	config.Source = netip.AddrPortFrom(o.Source, 0)
	return cm.StreamConfig{Config: config, Buffer: 4096, ResumeTimeout: o.Timeout / 2} // a dead host is reported within Timeout
}

// Listen waits for clients, to give to [NewSession].
func Listen(ctx context.Context, h host.Host, o Options) (net.Listener, error) {
	var address string
	if o.Source.IsValid() {
		address = o.Source.String()
	}
	if o.Setup != CM {
		return h.Listen(ctx, join(address, o.TCPPort))
	}
	config := o.streamConfig()
	config.Source = netip.AddrPort{}
	listener, err := cm.ListenStream(ctx, h, join(address, o.SourcePort), config)
	if err != nil {
		return nil, suggestTCP(err)
	}
	return listener, nil
}

// Dial reaches the server.
func Dial(ctx context.Context, h host.Host, o Options) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	if o.Setup != CM {
		return h.Dial(ctx, join(o.Server, o.TCPPort))
	}
	stream, err := cm.DialStream(ctx, h, join(o.Server, o.ServerPort), o.streamConfig())
	if err != nil {
		return nil, suggestTCP(err)
	}
	return stream, nil
}

func suggestTCP(err error) error {
	if errors.Is(err, errors.ErrUnsupported) {
		return fmt.Errorf("%w\ngive both ends -b, and on EFA also -e rdm", err)
	}
	return err
}

func join(name string, port uint16) string { return net.JoinHostPort(name, strconv.Itoa(int(port))) }

// NewSession takes over a connection, and checks that the peer was started on the same terms.
func NewSession(ctx context.Context, h host.Host, o Options, conn net.Conn) (*Session, error) {
	s := &Session{host: h, options: o, conn: conn, in: make(chan message), closing: make(chan struct{}), ended: make(chan struct{})}
	go s.read()
	if err := s.agree(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Session) read() {
	defer close(s.ended)
	defer close(s.in)
	lines := bufio.NewScanner(s.conn)
	for lines.Scan() {
		var m message
		if err := json.Unmarshal(lines.Bytes(), &m); err != nil {
			s.readErr = fmt.Errorf("the peer is not a doorbell fabtest: it sent %.40q: %w", lines.Bytes(), syscall.EPROTO)
			return
		}
		select {
		case s.in <- m:
		case <-s.closing:
			return
		}
	}
	s.readErr = fmt.Errorf("%w (%w)", errPeerGone, cmp.Or(lines.Err(), io.EOF))
}

func (s *Session) send(m message) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if err := json.NewEncoder(s.conn).Encode(m); err != nil {
		return fmt.Errorf("%w (%w)", errPeerGone, err)
	}
	return nil
}

func (s *Session) agree(ctx context.Context) error {
	terms, err := json.Marshal(s.options.Terms)
	if err = cmp.Or(err, s.send(message{Protocol: protocol, Timeout: s.options.Timeout, Value: terms})); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(s.options.Timeout):
		return timeoutError(s.options.Timeout)
	case m, ok := <-s.in:
		if !ok {
			return s.readErr
		}
		if m.Protocol != protocol {
			return fmt.Errorf("the peer speaks version %d of the protocol, and this end %d: %w", m.Protocol, protocol, syscall.EPROTO)
		}
		s.peerTimeout = m.Timeout
		return differences(terms, m.Value)
	}
}

func differences(ours, theirs []byte) error {
	var here, there map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal(ours, &here), json.Unmarshal(theirs, &there)); err != nil {
		return fmt.Errorf("the peer's options: %w", err)
	}
	show := func(value []byte) string {
		value = bytes.ReplaceAll(bytes.Trim(value, "[]"), []byte(`"`), nil)
		if len(value) == 0 || string(value) == "null" {
			return "the default"
		}
		return fmt.Sprintf("%.60s", value)
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(here)), maps.Keys(there))
	slices.Sort(names)
	for _, name := range slices.Backward(names) {
		if !bytes.Equal(here[name], there[name]) {
			return fmt.Errorf("the two ends were started with different %.60s: %s here, %s there: %w", name, show(here[name]), show(there[name]), syscall.EINVAL)
		}
	}
	return nil
}

// Close ends the connection.
func (s *Session) Close() {
	close(s.closing)
	_ = s.conn.Close() // every verdict has been heard, or is known to be lost
	<-s.ended
	// A stream that was closed during a Read finishes in the background, and the process may be about to exit.
	ctx, cancel := context.WithTimeout(context.Background(), firstPatience)
	defer cancel()
	_ = cm.Flush(ctx, s.host)
}
