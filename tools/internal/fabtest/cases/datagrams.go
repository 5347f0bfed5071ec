package cases

import (
	"net/netip"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// multicast sends to the group, and has the replies come back by unicast.
func multicast(t *harness.T) {
	local, group := t.Path().Local.Addr(), "239.255.0.92:0"
	if !local.Is4() {
		group = "[ff0e::92]:0"
	}
	e := t.Connect()
	config := cm.Config{Type: uverbs.UD, Source: netip.AddrPortFrom(local, 0), SendOnly: t.Client, SL: t.SL}
	unicast := e.To
	for _, clientsTurn := range []bool{false, true} { // a sender joins a group that exists
		if t.Client == clientsTurn {
			route := harness.Must(cm.Resolve(t.Context, t.Host, group, config))(t)
			member := harness.Must(route.Join(t.Context, e.QP))(t)
			if t.CloseLater(member); t.Client {
				e.To = member.Destination
			}
		}
		t.Barrier()
	}
	time.Sleep(100 * time.Millisecond) // the join returns before the switches have learnt of it

	e.Patterned = true
	for range t.Count() {
		volley(t, e, t.Size())
	}
	e.To = unicast
	e.Finish()
	t.Printf("%d datagrams reached the group", t.Count())
}

// replaceAddresses uses a new handle for each round trip: the client's from its
// old address, and the server's from the datagram that it answers.
func replaceAddresses(t *harness.T) {
	e := t.Connect()
	e.Patterned = true
	rounds := min(t.Count(), 100)
	for range rounds {
		old := e.To.AH
		t.Check(old.Close())
		if t.Client {
			e.To.AH = harness.Must(t.PD.CreateAH(old.Address()))(t)
		} else {
			e.ReplyTo(e.Recv(t.Size()))
		}
		e.SendAndWait(t.Size()) // a handle must outlive its datagrams
		if t.Client {
			e.Recv(t.Size())
		}
	}
	e.Finish()
	t.Printf("%d round trips, each with new address handles", rounds)
}
