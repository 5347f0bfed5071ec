package cases

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// groupOf names a group after a connection, so that pairs of hosts that are
// tested at the same time do not hear each other.
func groupOf(path cm.Path) netip.AddrPort {
	id := binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(fmt.Append(nil, path.Local, path.Remote)))
	if path.Local.Addr().Is4() {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 192 | id[1]&3, id[2], id[3]}), 0) // organisation-local scope
	}
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte{0xff, 0x0e, 12: id[0] | 0x80, id[1], id[2], id[3]}), 0)
}

// multicast sends to the group, and has the replies come back by unicast.
func multicast(t *harness.T) {
	local, group := t.Path().Local.Addr(), groupOf(t.Path())
	if servers := harness.Swap(t, group); t.Client {
		group = servers
	}
	e := t.Connect()
	config := t.CMConfig()
	config.Type, config.Source, config.SendOnly = uverbs.UD, netip.AddrPortFrom(local, 0), t.Client
	unicast := e.To
	for _, clientsTurn := range []bool{false, true} { // a sender joins a group that exists
		if t.Client == clientsTurn {
			member := e.Join(group, config)
			if t.Client {
				e.To = member.Destination
			}
		}
		t.Barrier()
	}
	time.Sleep(100 * time.Millisecond) // the join returns before the switches have learnt of it

	e.Patterned = true
	for range t.Count() {
		roundTrip(t, e, t.Size())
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
