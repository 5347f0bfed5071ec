package export

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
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

	return f.readCounters(ctx, out)
}

func (f *fabric) readCounters(ctx context.Context, out sink) error {
	var (
		ports  []*topo.Port
		places []inspect.Place
	)
	for _, node := range f.graph.Nodes {
		for p := range node.Linked() {
			ports, places = append(ports, p), append(places, inspect.Place{LID: p.Addressed().LID, Port: p.Number})
		}
	}
	meter := inspect.Meter{Port: f.port, Window: window} // a new one, since a LID may have a new owner
	readings, err := meter.Read(ctx, places)
	if err != nil {
		return err
	}
	failed := map[*topo.Node]bool{}
	for i, p := range ports {
		r := &readings[i]
		failed[p.Node] = failed[p.Node] || r.Err != nil
		out.put(linkInfo, 1, append(labels(p), labels(p.Peer)...)...)
		fabricPort.putRate(out, inspect.Rate{Width: p.Width, Speed: p.Speed}.Gbps(), labels(p)...)
		fabricPort.putCounters(out, func(c portCounter) (uint64, bool) { return r.Values[c.counter].N, r.Values[c.counter].Kept }, labels(p)...)
	}
	for _, node := range f.graph.Nodes {
		out.put(nodeUp, oneIf(!failed[node]), node.GUID.String(), node.Description, strings.ToLower(node.Type.String()))
	}
	return nil
}

func labels(p *topo.Port) []string {
	return []string{p.Node.GUID.String(), p.Node.Description, strconv.Itoa(int(p.Number))}
}
