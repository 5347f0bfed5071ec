package umad_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, h host.Host, config umad.Config) *umad.Port {
	t.Helper()
	port, err := umad.Open(h, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { port.Close() })
	return port
}

// agents is a client and a server of one vendor class, on two hosts.
type agents struct {
	client, server *umad.Agent
	serverPort     *umad.Port
	to             umad.Address
}

var (
	vendorClient = umad.AgentConfig{Class: mad.FirstVendorClass, OUI: 0x02d00b}
	vendorServer = umad.AgentConfig{Class: mad.FirstVendorClass, OUI: 0x02d00b, Methods: []mad.Method{mad.Get}}
)

// checkAgents runs on the simulator and on Linux, which must behave alike.
func checkAgents(t *testing.T, ports func(*testing.T, umad.Config) (client, server *umad.Port, to umad.Address)) {
	patient, hasty := umad.Config{Timeout: 10 * time.Second}, umad.Config{Timeout: 30 * time.Millisecond, Tries: 2}
	for name, tc := range map[string]struct {
		config umad.Config
		run    func(*testing.T, agents)
	}{
		"messages of every size": {patient, checkSizes},
		"answers out of order":   {patient, checkOutOfOrder},
		"many goroutines":        {patient, checkGoroutines},
		"statuses":               {patient, checkStatuses},
		"retries":                {hasty, checkRetries},
		"cancel and close":       {patient, checkCancelAndClose},
		"refusals":               {patient, checkRefusals},
	} {
		t.Run(name, func(t *testing.T) {
			client, server, to := ports(t, tc.config)
			tc.run(t, agents{must(client.Register(vendorClient)), must(server.Register(vendorServer)), server, to})
		})
	}
}

func vendorRequest(method mad.Method, modifier uint32, data []byte) mad.Message {
	m := make(mad.Message, mad.FirstVendorClass.DataOffset())
	m.Init(mad.FirstVendorClass, method, 0x10, modifier)
	return append(m, data...)
}

// echo answers each request with its own data, until the test ends.
func (a agents) echo(t *testing.T) {
	var server sync.WaitGroup
	server.Go(func() {
		for {
			m, from, err := a.server.Receive(t.Context())
			if err == nil {
				m.Answer(mad.Status(m.Modifier()))
				err = a.server.Send(from, m)
			}
			if t.Context().Err() != nil {
				return
			} else if err != nil {
				t.Error(err)
				return
			}
		}
	})
	t.Cleanup(server.Wait)
}

func checkSizes(t *testing.T, a agents) {
	a.echo(t)
	const segment = 216
	for _, size := range []int{segment, segment + 1, 5 * segment, 100*segment + 7} { // the last needs a second window
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
		answer, err := a.client.Do(t.Context(), a.to, vendorRequest(mad.Get, 0, data))
		if err != nil {
			t.Fatalf("%d bytes: %v", size, err)
		}
		if !bytes.Equal(answer.Data(), data) {
			t.Errorf("%d bytes come back as %d other ones", size, len(answer.Data()))
		}
	}
}

func checkOutOfOrder(t *testing.T, a agents) {
	var calls []*umad.Call
	var requests []mad.Message
	var from umad.Address
	for i := range byte(20) {
		calls = append(calls, must(a.client.Start(a.to, vendorRequest(mad.Get, 0, []byte{i}))))
	}
	for range calls {
		m, sender, err := a.server.Receive(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		requests, from = append(requests, m), sender
	}
	for _, m := range slices.Backward(requests) {
		m.Answer(mad.StatusOK)
		if err := a.server.Send(from, m); err != nil {
			t.Fatal(err)
		}
	}
	for i, call := range calls {
		if got := must(call.Wait(t.Context())).Data()[0]; int(got) != i {
			t.Errorf("call %d got the answer to %d", i, got)
		}
	}
}

func checkGoroutines(t *testing.T, a agents) {
	a.echo(t)
	var clients sync.WaitGroup
	for i := range byte(8) {
		clients.Go(func() {
			for j := range byte(5) {
				answer, err := a.client.Do(t.Context(), a.to, vendorRequest(mad.Get, 0, []byte{i, j}))
				if err != nil || !bytes.HasPrefix(answer.Data(), []byte{i, j}) {
					t.Errorf("request %d of goroutine %d: %x, %v", j, i, answer, err)
				}
			}
		})
	}
	clients.Wait()
}

func checkStatuses(t *testing.T, a agents) {
	a.echo(t)
	answer, err := a.client.Do(t.Context(), a.to, vendorRequest(mad.Get, 0x0300, nil))
	if answer == nil || !errors.Is(err, mad.Status(0x0300)) || !strings.Contains(err.Error(), "class-specific code 0x03") {
		t.Errorf("a status gives %v, %v", answer, err)
	}
	// Nobody serves Set, so the peer's kernel answers.
	if _, err := a.client.Do(t.Context(), a.to, vendorRequest(mad.Set, 0, nil)); !errors.Is(err, mad.StatusUnsupportedAttribute) {
		t.Errorf("a method without a server gives %v", err)
	}
}

func checkRetries(t *testing.T, a agents) {
	if _, err := a.client.Do(t.Context(), a.to, vendorRequest(mad.Get, 0, nil)); !errors.Is(err, umad.ErrTimeout) || !strings.Contains(err.Error(), "2 × 30ms") {
		t.Errorf("silence gives %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	first, _, err1 := a.server.Receive(ctx)
	second, _, err2 := a.server.Receive(ctx)
	if err := errors.Join(err1, err2); err != nil || !bytes.Equal(first, second) {
		t.Errorf("the tries were %v and %v, %v", first, second, err)
	}
}

func checkCancelAndClose(t *testing.T, a agents) {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := a.client.Do(ctx, a.to, vendorRequest(mad.Get, 0, nil)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a deadline gives %v", err)
	}
	var waiters sync.WaitGroup
	for range 3 {
		call := must(a.client.Start(a.to, vendorRequest(mad.Get, 0, nil)))
		waiters.Go(func() {
			if _, err := call.Wait(t.Context()); !errors.Is(err, fs.ErrClosed) {
				t.Errorf("Close wakes a waiter with %v", err)
			}
		})
	}
	if err := errors.Join(a.client.Close(), a.client.Close(), a.serverPort.Close()); err != nil {
		t.Error(err)
	}
	waiters.Wait()
	if _, _, err := a.server.Receive(t.Context()); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("an agent of a closed port gives %v", err)
	}
	if _, err := a.serverPort.Register(vendorServer); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("a closed port registers with %v", err)
	}
}

func checkRefusals(t *testing.T, a agents) {
	second := func(_ any, err error) error { return err }
	_, _, noMethods := a.client.Receive(t.Context())
	for want, err := range map[string]error{
		"another agent may already serve": second(a.serverPort.Register(vendorServer)),
		"needs a 24-bit OUI":              second(a.serverPort.Register(umad.AgentConfig{Class: mad.LastVendorClass})),
		"a response gets no answer":       second(a.client.Start(a.to, vendorRequest(mad.GetResponse, 0, nil))),
		"the agent is of class 0x30":      a.client.Send(a.to, mad.New(mad.ClassCM, mad.Send, new(mad.ReadyToUse), 0)),
		"cut short":                       a.client.Send(a.to, mad.Message{1}),
		"no methods":                      noMethods,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
