package export

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var (
	linkLabels = []string{"guid", "node", "port", "peer_guid", "peer_node", "peer_port"}

	fabricUp      = gauge("fabric_up", "Whether the subnet could be walked and asked.")
	fabricFlaws   = gauge("fabric_discovery_warnings", "Places where a node did not answer the walk, or has another's GUID.")
	managers      = gauge("fabric_managers", "Ports that say that a subnet manager runs on them.")
	nodeUp        = gauge("fabric_node_up", "Whether the node is there, and answered every request for its counters.", "guid", "node", "type")
	linkUp        = gauge("fabric_link_up", "Whether a link that has been seen is there and active.", linkLabels...)
	linkInfo      = gauge("fabric_port_info", "A linked port and its peer. The value is always 1.", linkLabels...)
	linkRateRatio = gauge("fabric_link_rate_ratio", "The link's rate, as a share of the best that both ends support.", linkLabels...)
	fabricPort    = newPortMetrics("fabric_port_", "guid", "node", "port")
)

// fabric serves the state and the counters of a whole subnet.
type fabric struct {
	env *cli.Env

	mu       sync.Mutex
	subnet   subnet
	seen     memory
	warnings map[string]bool // of the last scrape
}

func openFabric(env *cli.Env, through umad.Config, rediscover time.Duration) (*fabric, error) {
	f := &fabric{env: env, subnet: subnet{host: env.Host, through: through, rediscover: rediscover, names: env.Names}}
	return f, f.subnet.open()
}

func (f *fabric) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subnet.close()
}

func (f *fabric) collect(ctx context.Context, out sink) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s, err := f.subnet.read(ctx)
	out.put(fabricUp, oneIf(err == nil))
	if err != nil {
		f.subnet.close()
		if ctx.Err() == nil {
			f.warn(err.Error())
		}
		return
	}
	var flaws []string
	for _, flaw := range s.Flaws {
		flaws = append(flaws, flaw.String())
	}
	f.warn(flaws...)
	out.put(fabricFlaws, float64(len(flaws)))

	out.put(managers, countManagers(s))

	f.seen.learn(s.Graph)
	f.putNodes(s, out)
	f.putLinks(s, out)
	f.putPorts(s, out)
}

// warn prints the warnings that the last scrape did not have.
func (f *fabric) warn(warnings ...string) {
	before := f.warnings
	f.warnings = map[string]bool{}
	for _, warning := range warnings {
		if !before[warning] {
			f.env.Warnf("%s", warning)
		}
		f.warnings[warning] = true
	}
}

func (f *fabric) putNodes(s *snapshot.Snapshot, out sink) {
	up := map[ib.GUID]bool{}
	for _, n := range s.Graph.Nodes {
		up[n.GUID] = true
		for at := range n.Linked() {
			if p := s.Ports[at]; p == nil || p.Counters.Err != nil {
				up[n.GUID] = false
			}
		}
	}
	for guid, n := range f.seen.nodes {
		out.put(nodeUp, oneIf(up[guid]), guid.String(), n.description, strings.ToLower(n.kind.String()))
	}
}

// putLinks gives each link one series, which starts at the end with the lower GUID.
func (f *fabric) putLinks(s *snapshot.Snapshot, out sink) {
	active := map[end]*topo.Port{}
	for at, p := range s.All() {
		if at.Peer != nil && p.Info.State >= ib.PortActive && s.State(at.Peer) >= ib.PortActive {
			active[endOf(at)] = at
		}
	}
	for a, b := range f.seen.peers {
		if !a.before(b) {
			continue
		}
		at, labels := active[a], f.seen.labels(a, b)
		out.put(linkUp, oneIf(at != nil), labels...)
		if at == nil {
			continue
		}
		if best := s.Ports[at].Supported.Best(s.Ports[at.Peer].Supported).Gbps(); best > 0 {
			out.put(linkRateRatio, gbpsOf(at)/best, labels...)
		}
	}
}

// putPorts includes a switch's port whose link has gone, since that holds the link's last errors.
func (f *fabric) putPorts(s *snapshot.Snapshot, out sink) {
	for _, at := range s.Counted() {
		if _, known := f.seen.peers[endOf(at)]; !known {
			continue
		}
		labels := f.seen.labels(endOf(at))
		if at.Peer != nil {
			out.put(linkInfo, 1, f.seen.labels(endOf(at), endOf(at.Peer))...)
			out.putKnown(fabricPort.rate, bytesPerSecond(gbpsOf(at)), labels...)
		}
		fabricPort.putCounters(out, s.Ports[at].Counters, labels...)
	}
}

func countManagers(s *snapshot.Snapshot) (n float64) {
	for at, p := range s.All() {
		n += oneIf(at == at.Addressed() && p.Info.CapabilityMask&mad.IsSM != 0)
	}
	return n
}

func gbpsOf(p *topo.Port) float64 { return inspect.Rate{Width: p.Width, Speed: p.Speed}.Gbps() }
