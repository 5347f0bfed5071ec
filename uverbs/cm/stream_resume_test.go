package cm_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const outage = 30 * time.Second

func cutHost(f *sim.Fabric, host int) sim.Fault { return sim.Cut(f.Host(host).Node().Port(1)) }

func dropFrom(f *sim.Fabric, host int) sim.Fault {
	return sim.Drop(sim.Packets{From: f.Host(host).Node().Port(1)})
}

// outages returns the faults that a stream must outlast, to strike at one of the hosts.
func outages(f *sim.Fabric, host int) map[string]sim.Fault {
	h := f.Host(host)
	return map[string]sim.Fault{
		"cut":          cutHost(f, host),
		"flap":         sim.Flap(h.Node().Port(1), 2*time.Second, 20*time.Microsecond),
		"one-way loss": dropFrom(f, host),
		"removal":      sim.RemoveDevice(h),
		"fatal event":  sim.FatalEvent(h),
	}
}

// rig.streams closes the listener, so none of these streams can lean on it.
func TestStreamOutlastsAnOutage(t *testing.T) {
	for _, spec := range fabrics[:2] {
		for _, name := range []string{"cut", "flap", "one-way loss", "removal", "fatal event"} {
			for host, end := range []string{"acceptor", "dialler"} {
				virtually(t, fmt.Sprintf("%s/%s at the %s", spec, name, end), func(t *testing.T) {
					f, r := simulated(t, spec)
					client, server := r.ownedStreams(t, cm.StreamConfig{})
					fault := outages(f, host)[name]

					must(f.Inject(fault.After(10 * time.Microsecond).For(outage)))
					back := start(func() (time.Duration, error) { return transfer(t, server, client, 400_000), nil })
					if took := max(transfer(t, client, server, 400_000), must(back())); took < time.Second || took > outage+5*time.Second {
						t.Errorf("the busy stream took %v", took)
					}

					time.Sleep(outage)
					must(f.Inject(fault.For(outage)))
					time.Sleep(outage + 5*time.Second)
					transfer(t, client, server, 10)
					transfer(t, server, client, 10)
				})
			}
		}
	}
}

func TestStreamWaitsForTheSubnetManager(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "pair")
		client, server := r.ownedStreams(t, cm.StreamConfig{})
		must(f.Inject(sim.KillSubnetManager().For(outage)))
		must(f.Inject(cutHost(f, 1).For(time.Second))) // the port then stays in INIT
		if took := transfer(t, client, server, 100_000); took < outage {
			t.Errorf("the outage lasted only %v", took)
		}
	})
}

func TestAcceptorRousesAnIdleDialler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "pair")
		client, server := r.ownedStreams(t, cm.StreamConfig{KeepAlive: -1})
		time.Sleep(time.Second)
		must(f.Inject(sim.Drop(sim.Packets{}).For(5 * time.Second)))
		if took := transfer(t, server, client, 10); took > 8*time.Second {
			t.Errorf("that took %v", took)
		}
	})
}

// The dialler has its stream, and the acceptor has heard neither the confirmation nor a message.
func TestOutageThatBeginsInTheHandshake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "roce:2")
		must(f.Inject(dropFrom(f, 1).Skip(1).For(outage)))
		client, server := r.ownedStreams(t, cm.StreamConfig{})
		transfer(t, client, server, 10)
	})
}

func TestOutageThatDoesNotEnd(t *testing.T) {
	everything := sim.Drop(sim.Packets{})
	for name, c := range map[string]struct {
		fault       sim.Fault
		call        func(*cm.Stream, []byte) (int, error)
		limit       time.Duration
		least, most time.Duration
	}{
		"to a writer":       {everything, (*cm.Stream).Write, 0, time.Minute, 61 * time.Second},
		"to an idle reader": {everything, (*cm.Stream).Read, 0, time.Minute, 91 * time.Second},
		"with a limit":      {everything, (*cm.Stream).Write, 5 * time.Second, 5 * time.Second, 6 * time.Second},
		"with no resuming":  {everything, (*cm.Stream).Write, -1, 0, time.Second},
		// Each new link comes up, as it does where a switch has too small an MTU.
		"of large packets": {sim.Drop(sim.Packets{MinSize: 1024}), (*cm.Stream).Write, 0, time.Minute, 61 * time.Second},
	} {
		virtually(t, name, func(t *testing.T) {
			f, r := simulated(t, "roce:2")
			client, _ := r.ownedStreams(t, cm.StreamConfig{ResumeTimeout: c.limit})
			time.Sleep(time.Hour) // a live peer is not given up
			must(f.Inject(c.fault))
			began := time.Now()
			_, err := c.call(client, make([]byte, 1<<20))
			wantError(t, err, uverbs.RetryExceeded, " 0 on QP ")
			if wantError(t, err, syscall.ETIMEDOUT); time.Since(began) < c.least || time.Since(began) > c.most {
				t.Errorf("that took %v", time.Since(began))
			}
		})
	}
}

// process is a program on a host, whose files the kernel closes when it exits.
type process struct {
	host.Host
	mu     sync.Mutex
	files  []host.File
	exited bool
}

func (p *process) Open(path string) (host.File, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.exited {
		return nil, uverbs.ErrClosed
	}
	file, err := p.Host.Open(path)
	if err == nil {
		p.files = append(p.files, file)
	}
	return file, err
}

func (p *process) exit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.exited = true
	for _, file := range p.files {
		_ = file.Close() // most are closed already
	}
}

func TestDeathOfThePeerIsReportedAtOnce(t *testing.T) {
	for dies, name := range []string{"dialler", "acceptor"} {
		for _, during := range []time.Duration{0, 5 * time.Second} {
			virtually(t, fmt.Sprintf("%s, in an outage of %v", name, during), func(t *testing.T) {
				f, r := simulated(t, "pair")
				processes := []*process{{Host: r.client}, {Host: r.server}}
				r.client, r.server = processes[0], processes[1]
				client, server := r.ownedStreams(t, cm.StreamConfig{})
				survivor, most := []*cm.Stream{server, client}[dies], time.Millisecond
				transfer(t, client, server, 10)
				if during > 0 {
					must(f.Inject(sim.Drop(sim.Packets{}).For(during)))
					must(survivor.Write([]byte("anyone?")))
					most = during + 3*time.Second
				}
				began := time.Now()
				processes[dies].exit()
				_, err := survivor.Read(make([]byte, 1))
				if wantError(t, err, syscall.ECONNRESET); time.Since(began) > most {
					t.Errorf("that took %v", time.Since(began))
				}
			})
		}
	}
}

// echoOnce is the whole life of a stream.
func echoOnce(r rig, l net.Listener) error {
	sent := noise(20_000)
	served := start(func() (int, error) {
		server := must(l.Accept())
		got, readErr := io.ReadAll(server)
		n, err := server.Write(got)
		return n, errors.Join(readErr, err, server.Close())
	})
	client := must(cm.DialStream(context.Background(), r.client, l.Addr().String(), cm.StreamConfig{}))
	must(client.Write(sent))
	must(0, client.CloseWrite())
	if !bytes.Equal(must(io.ReadAll(client)), sent) {
		return errors.New("the echo differs")
	}
	_, err := served()
	return errors.Join(err, client.Close())
}

func TestOneLostPacketCostsLittle(t *testing.T) {
	for _, spec := range fabrics[:2] {
		var longest time.Duration
		n := 1
		for struck := true; struck; n++ {
			synctest.Test(t, func(t *testing.T) {
				f, r := simulated(t, spec)
				l := owned(t, must(cm.ListenStream(t.Context(), r.server, r.at(7), cm.StreamConfig{Config: cm.Config{Backlog: 1}})))
				loss, began := must(f.Inject(sim.Drop(sim.Packets{}).Nth(n))), time.Now()
				if err := echoOnce(r, l); err != nil || time.Since(began) >= 300*time.Millisecond {
					t.Errorf("with packet %d lost on %s, the stream took %v and gave %v", n, spec, time.Since(began), err)
				}
				struck, longest = loss.Hits() > 0, max(longest, time.Since(began))
			})
		}
		t.Logf("%s: the worst of %d packets cost %v", spec, n, longest)
	}
}

func TestRealHostsNeverRepeatASecret(t *testing.T) {
	first := uverbs.Local().Secret()
	if uverbs.Local().Secret() == first {
		t.Error("two secrets are the same")
	}
}
