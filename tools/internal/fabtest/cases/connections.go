package cases

import (
	"errors"
	"net/netip"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func sockets(t *harness.T) {
	t.Path()
	e := t.NewEndpoint(nil)
	conn := e.Establish()
	theirs := harness.Swap(t, [2]netip.AddrPort{conn.Local, conn.Remote})
	if conn.Local.Port() == 0 || theirs != [2]netip.AddrPort{conn.Remote, conn.Local} {
		t.Failf("this end sees %v to %v, and the peer %v to %v", conn.Local, conn.Remote, theirs[0], theirs[1])
	}
	t.Printf("connected %v to %v", conn.Local, conn.Remote)
	greetOver(t, e)
}

func patterned(size, n int) []byte {
	b := make([]byte, size)
	harness.Fill(b, n)
	return b
}

func expectData(t *harness.T, what string, got []byte, size, n int) {
	if len(got) < size {
		t.Failf("%s carried %d bytes, expected %d", what, len(got), size)
	}
	t.Expect(got[:size], n)
	t.Printf("%s carried %d bytes", what, size)
}

// privateData fills each message of the connection manager to its limit.
func privateData(t *harness.T) {
	m := t.Meet()
	e := t.NewEndpoint(nil)
	if t.Client {
		conn, err := t.Route(m).Connect(t.Context, nil, patterned(cm.MaxConnectData, 0))
		if err == nil {
			t.CloseLater(conn)
			t.Failf("a request was accepted that should have been rejected")
		}
		refusal, ok := errors.AsType[*cm.RefusedError](err)
		if !ok || refusal.Reason != cm.ReasonConsumer {
			t.Check(err)
		}
		expectData(t, "the rejection", refusal.PrivateData, cm.MaxRejectData, 1)

		conn = harness.Must(t.Route(m).Connect(t.Context, e.QP, patterned(cm.MaxConnectData, 2)))(t)
		t.CloseLater(conn)
		expectData(t, "the acceptance", conn.PrivateData, cm.MaxAcceptData, 3)
	} else {
		request := t.Request(m)
		t.Check(request.Reject(patterned(cm.MaxRejectData, 1)))
		expectData(t, "the first request", request.PrivateData, cm.MaxConnectData, 0)

		conn := harness.Must(t.Request(m).Accept(t.Context, e.QP, patterned(cm.MaxAcceptData, 3)))(t)
		t.CloseLater(conn)
		expectData(t, "the second request", conn.PrivateData, cm.MaxConnectData, 2)
	}
	e.Finish()
}
