package export

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

var (
	fabricUp   = gauge("fabric_up", "Whether the subnet could be walked and asked.")
	nodeUp     = gauge("fabric_node_up", "Whether the node answered every request for its counters.", "guid", "node", "type")
	linkInfo   = gauge("fabric_port_info", "A linked port and its peer. The value is always 1.", "guid", "node", "port", "peer_guid", "peer_node", "peer_port")
	fabricPort = newPortMetrics("fabric_port_", "guid", "node", "port")
)

// A scrape has ten seconds by default, so dead nodes must not cost seconds each.
const (
	requestTimeout = 200 * time.Millisecond
	requestTries   = 2
	window         = 32
)

// fabric reads the counters of a whole subnet.
type fabric struct {
	env        *cli.Env
	through    umad.Config
	rediscover time.Duration

	mu      sync.Mutex // scrapes take turns
	port    *umad.Port // nil after a failure
	graph   *topo.Graph
	walked  time.Time
	failure string // of the last scrape
}

func openFabric(env *cli.Env, through umad.Config, rediscover time.Duration) (*fabric, error) {
	through.Timeout, through.Tries = requestTimeout, requestTries
	port, err := umad.Open(env.Host, through)
	return &fabric{env: env, through: through, port: port, rediscover: rediscover}, err
}

func (f *fabric) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.forget()
}

// forget has the next scrape start afresh: a port that was open when its driver was reloaded stays dead.
func (f *fabric) forget() {
	if f.port != nil {
		f.port.Close()
	}
	f.port, f.graph = nil, nil
}

func (f *fabric) collect(ctx context.Context, out sink) {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.read(ctx, out)
	out.put(fabricUp, oneIf(err == nil))
	if err == nil {
		f.failure = ""
		return
	}
	f.forget()
	if ctx.Err() == nil && err.Error() != f.failure {
		f.env.Warnf("%v", err)
	}
	f.failure = err.Error()
}

func (f *fabric) read(ctx context.Context, out sink) (err error) {
	if f.port == nil {
		if f.port, err = umad.Open(f.env.Host, f.through); err != nil {
			return err
		}
	}
	if _, err := f.port.Active(); err != nil {
		return err
	}
	if f.graph == nil || time.Since(f.walked) >= f.rediscover {
		graph, warnings, err := topo.Discover(ctx, f.port, topo.DiscoverConfig{})
		if err != nil {
			return err
		}
		for _, warning := range warnings {
			f.env.Warnf("%v", warning)
		}
		f.graph, f.walked = graph, time.Now()
	}

	s := scrape{batch: umad.Batch{Port: f.port, Window: window}, out: out, failed: map[*topo.Node]bool{}}
	for _, node := range f.graph.Nodes {
		s.askNode(node)
	}
	if err := s.batch.Run(ctx); err != nil {
		return err
	}
	for _, node := range f.graph.Nodes {
		out.put(nodeUp, oneIf(!s.failed[node]), node.GUID.String(), node.Description, strings.ToLower(node.Type.String()))
	}
	return nil
}

type scrape struct {
	batch  umad.Batch
	out    sink
	failed map[*topo.Node]bool
}

func (s *scrape) get(p *topo.Port, a mad.Attribute, then func()) {
	lid := p.Addressed().LID
	if lid == 0 {
		s.failed[p.Node] = true
		return
	}
	s.batch.Get(umad.Target{LID: lid}, a, 0, func(err error) {
		// An agent that refuses to list its abilities still has the basic counters.
		_, refused := errors.AsType[mad.Status](err)
		if _, optional := a.(*mad.ClassPortInfo); err != nil && (!refused || !optional) {
			s.failed[p.Node] = true
			return
		}
		then()
	})
}

// askNode first asks each of a node's agents what it counts, so that a dead one
// costs one timeout.
func (s *scrape) askNode(node *topo.Node) {
	served := map[*topo.Port][]*topo.Port{}
	for p := range node.Linked() {
		s.out.put(linkInfo, 1, append(labels(p), labels(p.Peer)...)...)
		fabricPort.putRate(s.out, float64(p.Width.Lanes())*p.Speed.Gbps(), labels(p)...)

		agent := p.Addressed()
		if served[agent] = append(served[agent], p); len(served[agent]) > 1 {
			continue
		}
		info := new(mad.ClassPortInfo)
		s.get(agent, info, func() {
			for _, p := range served[agent] {
				s.askPort(p, info)
			}
		})
	}
}

func labels(p *topo.Port) []string {
	return []string{p.Node.GUID.String(), p.Node.Description, strconv.Itoa(int(p.Number))}
}

func (s *scrape) askPort(p *topo.Port, info *mad.ClassPortInfo) {
	counters := manage.NewCounters(info, p.Number)
	attributes := counters.Attributes()
	awaited := len(attributes)
	for _, a := range attributes {
		s.get(p, a, func() {
			if awaited--; awaited > 0 {
				return
			}
			fabricPort.putCounters(s.out, func(c portCounter) (uint64, bool) {
				value, bits := counters.Value(c.field)
				return value, bits > 0
			}, labels(p)...)
		})
	}
}
