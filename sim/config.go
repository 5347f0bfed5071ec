package sim

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// mostJitter is well below the timeouts of management.
const mostJitter = time.Millisecond

// Config describes a fabric. The zero value is two hosts on one switch.
type Config struct {
	// Topology gives the nodes and links; nil means [topo.Pair]. Its hosts are
	// those of [topo.Graph.Hosts]. The fabric keeps the graph, which must not change.
	Topology *topo.Graph
	// Seed decides everything that is random.
	Seed uint64
	// Jitter makes timing depend on Seed. Each packet takes up to this much
	// longer on each link, where it keeps its place, and in virtual time each
	// goroutine that waits wakes up to this much later. At most a millisecond.
	Jitter time.Duration
	// SubnetManager sets LMC, QoS and partitions, or turns the manager off.
	SubnetManager SubnetManager
	// RoCE sets up PFC, ECN and DCQCN on Ethernet.
	RoCE RoCE
	// Limits applies to each host.
	Limits Limits
	// NoWriteCombining makes hosts that cannot use BlueFlame, as many virtual
	// machines cannot.
	NoWriteCombining bool
	// Kind is the kind of machine and adapter that each host has.
	Kind HostKind
	// KindOf gives single hosts a kind in place of Kind, by their numbers in [Fabric.Host].
	// All adapters of a machine are of one kind.
	KindOf map[int]HostKind
}

// Limits is what a host allows. A zero field means its default.
type Limits struct {
	// Memlock is RLIMIT_MEMLOCK in bytes. Rings count against it too. By
	// default there is no limit.
	Memlock uint64
	MRs     int // memory regions and windows; 524288 by default
	CQs     int // 131072 by default
	CQEs    int // in one CQ, rounded down to a power of two less one; 4194303 by default
	QPs     int // 131072 by default
}

func (l Limits) memlock() uint64 { return cmp.Or(l.Memlock, host.Unlimited) }

func (c Config) profile() (hca.Profile, error) {
	p := hca.Profile{WriteCombining: !c.NoWriteCombining, CQEVersion: 1}
	// Keys and queue numbers have 24 bits, of which half is left for turnover.
	const mostObjects, mostCQEs = 1 << 23, 1<<22 - 1
	for _, limit := range []struct {
		name                 string
		asked, usual, utmost int
		field                *int
	}{
		{"MRs", c.Limits.MRs, 1 << 19, mostObjects, &p.MaxKeys},
		{"CQs", c.Limits.CQs, 1 << 17, mostObjects, &p.MaxCQs},
		{"CQEs", c.Limits.CQEs, mostCQEs, mostCQEs, &p.MaxCQEs},
		{"QPs", c.Limits.QPs, 1 << 17, hca.QPTableSize, &p.MaxQPs},
	} {
		if limit.asked < 0 || limit.asked > limit.utmost {
			return p, fmt.Errorf("sim: Limits.%s is %d; it must be from 1 to %d, or 0 for the default", limit.name, limit.asked, limit.utmost)
		}
		*limit.field = cmp.Or(limit.asked, limit.usual)
	}
	// A ring is a power of two, and the advertised maximum must be attainable.
	p.MaxCQEs = 1<<(bits.Len(uint(p.MaxCQEs+1))-1) - 1
	return p, nil
}
