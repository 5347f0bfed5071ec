package export

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// watched is a fat tree with an exporter on its first host, which has no timed walk.
type watched struct {
	*testing.T
	*sim.Fabric
	exporter *fabric
	handler  *handler
	text     string // of the last scrape
}

func watch(t *testing.T, test func(w *watched)) {
	synctest.Test(t, func(t *testing.T) {
		graph, _ := topo.Generate("fattree:4")
		w := &watched{T: t, Fabric: simtest.NewWith(t, sim.Config{Topology: graph})}
		env, registry := &cli.Env{Host: w.Host(0), Stderr: io.Discard}, prometheus.NewRegistry()
		var err error
		if w.exporter, err = openFabric(env, umad.Config{}, 24*time.Hour); err != nil {
			t.Fatal(err)
		}
		defer w.exporter.close()
		registry.MustRegister(collector(func(out sink) { collectHost(env.Host, out); w.exporter.collect(t.Context(), out) }))
		w.handler = &handler{metrics: registry, env: env}
		w.scrape()
		test(w)
	})
}

func (w *watched) scrape() {
	time.Sleep(15 * time.Second)
	answer := httptest.NewRecorder()
	w.handler.ServeHTTP(answer, httptest.NewRequestWithContext(w.Context(), http.MethodGet, "/metrics", nil))
	w.text = answer.Body.String()
}

func (w *watched) inject(fault sim.Fault) *sim.Injection {
	injection := simtest.Inject(w.T, w.Fabric, fault)
	w.scrape()
	return injection
}

func (w *watched) port(node string, number ib.Port) *topo.Port {
	n, err := w.Topology().Find(node)
	if err != nil {
		w.Fatal(err)
	}
	return n.Port(number)
}

func (w *watched) expect(want int, pattern string) {
	w.Helper()
	if got := regexp.MustCompile(`(?m)^rdma_`+pattern+`$`).FindAllString(w.text, -1); len(got) != want {
		w.Errorf("want %d of %s, got %d:\n%s", want, pattern, len(got), strings.Join(got, "\n"))
	}
}

func TestWhatVanishesIsDown(t *testing.T) {
	watch(t, func(w *watched) {
		kill := w.inject(sim.Kill(w.port("edge-1-0", 0).Node))
		for range 2 {
			w.expect(3, `fabric_node_up.* 0`) // with its two hosts
			w.expect(4, `fabric_link_up.*"edge-1-0".* 0`)
			w.expect(44, `fabric_link_up.* 1`)
			w.expect(88, `fabric_port_rate_bytes.*`)
			w.expect(2, `fabric_port_errors_total.*"link_downed".* 1`)
			w.scrape()
		}
		kill.Stop()
		w.scrape()
		w.expect(36, `fabric_node_up.* 1`)
		w.expect(48, `fabric_link_up.* 1`)

		w.expect(1, `fabric_managers 1`)
		dead := w.inject(sim.KillSubnetManager())
		w.expect(1, `fabric_managers 0`)
		dead.Stop()

		w.inject(sim.SwapCables(w.port("edge-1-0", 1), w.port("edge-2-0", 1)))
		w.expect(48, `fabric_link_up.*`)
		w.expect(0, `fabric_(link|node)_up.* 0`)
		w.expect(1, `fabric_link_up.*node="`+w.port("edge-1-0", 1).Peer.Node.Description+`".*"edge-2-0".*`)
	})
}

func TestRatesAreFresh(t *testing.T) {
	watch(t, func(w *watched) {
		walked := w.exporter.subnet.last
		if w.scrape(); w.exporter.subnet.last != walked {
			w.Error("it walked a subnet that had not changed")
		}
		slow := w.inject(sim.Slow(w.port("edge-1-0", 3), ib.Width1x, 0))
		w.expect(1, `fabric_link_rate_ratio.*"edge-1-0".* 0.25`)
		w.expect(2, `fabric_port_rate_bytes.* 3.125e\+09`)
		slow.Stop()
		w.scrape()
		w.expect(48, `fabric_link_rate_ratio.* 1`)

		w.inject(sim.Cut(w.Host(0).Node().Port(1)))
		w.expect(1, `fabric_up 0`)
		w.expect(0, `.*rate_.*`)
	})
}

func TestAlertsUseWhatIsServed(t *testing.T) {
	rules, err := os.ReadFile("../../../docs/alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	watch(t, func(w *watched) {
		w.expect(0, `.*saturated.*`)
		w.inject(sim.SaturateCounter(w.Host(0).Node().Port(1), inspect.SymbolErrors))
		w.expect(2, `(fabric_)?port_saturated.counter="symbol_error".* 1`)
		for _, used := range regexp.MustCompile(`(rdma_\w+)(?:\{counter=~?"(.*?)")?`).FindAllStringSubmatch(string(rules), -1) {
			for counter := range strings.SplitSeq(used[2], "|") {
				served := regexp.MustCompile(`(?m)^` + used[1] + `\b.*` + counter).MatchString(w.text)
				ofOtherDriver := used[1] == "rdma_port_driver_events_total" && hoststate.TroubleOf(counter) != hoststate.NoTrouble
				if !served && !ofOtherDriver {
					w.Errorf("the rules use %s %s, which is not served", used[1], counter)
				}
			}
		}
	})
}

// stalled is a reader that takes nothing until it is released.
type stalled struct {
	http.ResponseWriter
	release chan struct{}
}

func (s stalled) Write([]byte) (int, error) {
	<-s.release
	return 0, io.ErrClosedPipe
}

func TestStalledReadersHoldNobodyUp(t *testing.T) {
	watch(t, func(w *watched) {
		release := make(chan struct{})
		defer close(release)
		for range 20 {
			go w.handler.ServeHTTP(stalled{httptest.NewRecorder(), release}, httptest.NewRequestWithContext(w.Context(), http.MethodGet, "/metrics", nil))
		}
		time.Sleep(time.Second)
		w.inject(sim.Cut(w.port("edge-1-0", 3)))
		w.expect(1, `fabric_link_up.* 0`)
	})
}
