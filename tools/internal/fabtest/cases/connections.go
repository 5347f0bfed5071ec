package cases

import (
	"errors"
	"net/netip"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func sockets(t *harness.T) {
	var conn *cm.Conn
	e := t.Handshake(nil, func(m harness.Meeting) (err error) {
		conn, err = m.Establish(nil)
		return err
	})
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
	var first, second []byte // what the peer sent in the exchange that is rejected, and in the one that is accepted
	e := t.Handshake(nil, func(m harness.Meeting) (err error) {
		ours := patterned(cm.MaxAcceptData, 3)
		if t.Client {
			ours = patterned(cm.MaxConnectData, 2)
			first, err = beRejected(t, m)
		} else {
			first, err = reject(m)
		}
		if err != nil {
			return err
		}
		conn, err := m.Establish(ours)
		if err == nil {
			second = conn.PrivateData
		}
		return err
	})
	if t.Client {
		expectData(t, "the rejection", first, cm.MaxRejectData, 1)
		expectData(t, "the acceptance", second, cm.MaxAcceptData, 3)
	} else {
		expectData(t, "the first request", first, cm.MaxConnectData, 0)
		expectData(t, "the second request", second, cm.MaxConnectData, 2)
	}
	e.Finish()
}

// beRejected sends a request, and returns the data of its rejection.
func beRejected(t *harness.T, m harness.Meeting) ([]byte, error) {
	_, err := m.Connect(nil, patterned(cm.MaxConnectData, 0))
	if err == nil {
		t.Failf("a request was accepted that should have been rejected")
	}
	if refusal, ok := errors.AsType[*cm.RefusedError](err); ok && refusal.Reason == cm.ReasonConsumer {
		return refusal.PrivateData, nil
	}
	return nil, err
}

// reject rejects a request, and returns its data.
func reject(m harness.Meeting) ([]byte, error) {
	request, err := m.Request()
	if err != nil {
		return nil, err
	}
	return request.PrivateData, request.Reject(patterned(cm.MaxRejectData, 1))
}
