//go:build vm && linux

package cm_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func softRoCE(server, client, absent string) rig {
	return rig{uverbs.Local(), uverbs.Local(), netip.MustParseAddr(server), netip.MustParseAddr(client), netip.MustParseAddr(absent)}
}

var (
	rxe4 = softRoCE("192.0.2.1", "192.0.2.2", "192.0.2.99")
	rxe6 = softRoCE("2001:db8::1", "2001:db8::2", "2001:db8::99")
)

func TestVMScenarios(t *testing.T) {
	for name, scenario := range scenarios {
		t.Run(name, func(t *testing.T) { scenario(t, rxe4) })
	}
	t.Run("multicast", func(t *testing.T) { multicast(t, rxe4) })
	for _, name := range []string{"dial and disconnect", "wildcard", "lookup"} {
		t.Run(name+" over IPv6", func(t *testing.T) { scenarios[name](t, rxe6) })
	}
}

func TestVMNetConn(t *testing.T) { conformsToNetConn(t, rxe4) }

func TestVMStreamAllocatesNothing(t *testing.T) {
	if n := allocationsPerEcho(t, rxe4); n != 0 {
		t.Errorf("%v allocations for each echo", n)
	}
}

// advert is rping's message: the address, key and size of a buffer.
type advert struct {
	Addr      uint64
	Key, Size uint32
}

const (
	pings, pingSize = 3, 100
	inbox, payload  = 0, 1024 // offsets in an end's region
)

func rping(t *testing.T, args ...string) (wait func() string) {
	var output bytes.Buffer
	cmd := exec.CommandContext(within(t, time.Minute), "rping", append(args, "-v", "-C", fmt.Sprint(pings), "-S", fmt.Sprint(pingSize))...)
	cmd.Stdout, cmd.Stderr = &output, &output
	check(t, cmd.Start())
	return func() string {
		if err := cmd.Wait(); err != nil {
			t.Errorf("rping: %v\n%s", err, &output)
		}
		return output.String()
	}
}

// exchange sends an advert and returns the peer's next.
func exchange(t *testing.T, e end, ours *advert) (theirs advert) {
	check(t, e.qp.Recv(0, e.mr.Slice(inbox, inbox+16)))
	if ours != nil {
		check(t, e.qp.SendInline(1, uverbs.Unsignaled, must(binary.Append(nil, binary.BigEndian, ours))))
	}
	e.succeeds(t)
	must(binary.Decode(e.mr.Bytes()[inbox:], binary.BigEndian, &theirs))
	return theirs
}

func TestVMClientOfRping(t *testing.T) {
	wait := rping(t, "-s", "-a", "192.0.2.1", "-p", "7174")
	ctx := within(t, time.Minute)
	conn, err := (*cm.Conn)(nil), error(syscall.ECONNREFUSED)
	for ; errors.Is(err, syscall.ECONNREFUSED); time.Sleep(50 * time.Millisecond) {
		conn, err = cm.Dial(ctx, rxe4.client, rxe4.at(7174), rxe4.from(cm.Config{}))
	}
	check(t, err)
	e := endOf(owned(t, conn))
	buffer, remote := e.mr.Bytes()[payload:payload+pingSize], e.mr.Remote().At(payload)
	for i := range pings {
		text := fmt.Sprintf("ring %d\x00", i)
		copy(buffer, text)
		exchange(t, e, &advert{remote.Addr, remote.Key, pingSize})
		clear(buffer)
		time.Sleep(100 * time.Millisecond) // rping's server loses a message that overtakes its main thread
		exchange(t, e, &advert{remote.Addr, remote.Key, pingSize})
		if !bytes.HasPrefix(buffer, []byte(text)) {
			t.Errorf("rping wrote back %q", buffer)
		}
	}
	check(t, conn.Disconnect(ctx))
	if output := wait(); !strings.Contains(output, "server ping data: ring 2") {
		t.Errorf("rping printed %q", output)
	}
}

func TestVMServerOfRping(t *testing.T) {
	ctx := within(t, time.Minute)
	l, _ := rxe4.listen(t, cm.Config{})
	wait := rping(t, "-c", "-V", "-I", "192.0.2.2", "-a", "192.0.2.1", "-p", fmt.Sprint(l.Addr().Port()))
	conn := owned(t, must(l.Accept(ctx)))
	e := endOf(conn)
	buffer := e.mr.Slice(payload, payload+pingSize)
	var goOn *advert
	for range pings {
		source := exchange(t, e, goOn)
		check(t, e.qp.Read(2, 0, uverbs.Remote{Addr: source.Addr, Key: source.Key}, buffer))
		e.succeeds(t)
		goOn = new(advert)
		sink := exchange(t, e, goOn)
		check(t, e.qp.Write(3, 0, uverbs.Remote{Addr: sink.Addr, Key: sink.Key}, buffer))
		e.succeeds(t)
	}
	check(t, e.qp.SendInline(1, 0, make([]byte, 16)))
	if output := wait(); !strings.Contains(output, "ping data: rdma-ping-2") {
		t.Errorf("rping printed %q", output)
	}
	<-conn.Done()
	wantError(t, conn.Err(), cm.ErrDisconnected)
}

func TestVMListenerOutlivesSetuid(t *testing.T) {
	if os.Getenv("CM_CHILD") == "" {
		cmd := exec.CommandContext(within(t, time.Minute), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "CM_CHILD=1")
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	l := owned(t, must(cm.ListenStream(t.Context(), rxe4.server, rxe4.at(443), cm.StreamConfig{})))
	check(t, syscall.Setuid(65534))
	for range 2 {
		owned(t, must(cm.DialStream(within(t, 20*time.Second), rxe4.client, rxe4.at(443), cm.StreamConfig{Config: rxe4.from(cm.Config{})})))
		owned(t, must(l.Accept()))
	}
}

func shell(t *testing.T, script string) {
	t.Helper()
	if output, err := exec.CommandContext(within(t, time.Minute), "sh", "-ec", script).CombinedOutput(); err != nil {
		t.Errorf("%s: %v: %s", script, err, output)
	}
}

// For three seconds, which is longer than a QP tries, the client's frames go to an address that nobody has.
func TestVMStreamOutlastsAnOutage(t *testing.T) {
	const neighbour = "ip neighbour replace 192.0.2.1 dev veth1 lladdr 02:00:00:00:00:"
	client, server := rxe4.ownedStreams(t, cm.StreamConfig{})
	check(t, errors.Join(client.SetDeadline(time.Now().Add(time.Minute)), server.SetDeadline(time.Now().Add(time.Minute))))
	transfer(t, client, server, 300_000)
	shell(t, neighbour+"99")
	var mending sync.WaitGroup
	defer mending.Wait()
	mending.Go(func() { shell(t, "sleep 3; "+neighbour+"01") })
	back := start(func() (time.Duration, error) { return transfer(t, server, client, 1_000_000), nil })
	if took := transfer(t, client, server, 1_000_000); took < 2*time.Second {
		t.Errorf("the outage lasted only %v", took)
	}
	must(back())
}

func TestVMDialLocalhost(t *testing.T) {
	for _, listen := range []string{":7080", "localhost:7081"} {
		l := owned(t, must(cm.ListenStream(t.Context(), uverbs.Local(), listen, cm.StreamConfig{})))
		_, port, _ := strings.Cut(listen, ":")
		client, err := cm.DialStream(within(t, 20*time.Second), uverbs.Local(), "localhost:"+port, cm.StreamConfig{})
		check(t, err)
		transfer(t, owned(t, client), owned(t, must(l.Accept())), 10)
	}
}

// The device is the test's own, so that the other tests keep theirs.
func TestVMDeviceRemoval(t *testing.T) {
	const addDevice = "rdma link add doomed type rxe netdev doomed"
	shell(t, "ip link add doomed type veth; ip address add 198.51.100.1/24 dev doomed; ip link set doomed up; "+addDevice)
	defer shell(t, "ip link delete doomed")
	r := softRoCE("198.51.100.1", "198.51.100.1", "198.51.100.99")
	l, _ := r.listen(t, cm.Config{})
	conn, peer := r.conns(t, cm.Config{}, cm.Config{})
	client, server := r.streams(cm.StreamConfig{}, cm.StreamConfig{})
	check(t, server.SetDeadline(time.Now().Add(time.Minute)))

	// rxe's removal waits until its users have closed it, which streams do by themselves.
	var removal sync.WaitGroup
	removal.Go(func() { shell(t, "rdma link delete doomed") })
	_, err := l.Next(within(t, 20*time.Second))
	wantError(t, err, uverbs.ErrDeviceFailed)
	<-conn.Done()
	<-peer.Done()
	// The end that hears first disconnects the other.
	wantError(t, errors.Join(conn.Err(), peer.Err()), uverbs.ErrDeviceFailed)
	check(t, errors.Join(conn.Close(), peer.Close()))
	removal.Wait()

	must(client.Write([]byte("written with no device")))
	check(t, client.CloseWrite())
	shell(t, addDevice)
	wantAll(t, server, []byte("written with no device"))
	check(t, errors.Join(client.Close(), server.Close()))
}
