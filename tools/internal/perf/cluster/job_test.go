package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// site is a simulated cluster on which the test plays the launcher. Each rank is a
// run of the command that takes its host for a real one.
type site struct {
	*testing.T
	*sim.Fabric
	running sync.WaitGroup
}

func onSite(t *testing.T, spec string, test func(*site)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g, err := topo.Generate(spec)
		if err != nil {
			t.Fatal(err)
		}
		test(&site{T: t, Fabric: simtest.NewWith(t, sim.Config{Topology: g})})
	})
}

// start starts a rank. Its result is there once s.running has been waited for.
func (s *site) start(ctx context.Context, h host.Host, variables, flags string) *clitest.Result {
	getenv := func(name string) string {
		for _, pair := range strings.Fields(variables) {
			if value, ok := strings.CutPrefix(pair, name+"="); ok {
				return value
			}
		}
		return ""
	}
	result := new(clitest.Result)
	s.running.Go(func() {
		cmd := command(&options{getenv: getenv, probeCount: 4})
		*result = clitest.Process{Local: h, Context: ctx}.Run(s.T, cmd, strings.Fields("--json -n 4 "+flags)...)
	})
	return result
}

func (s *site) inject(fault sim.Fault) {
	if _, err := s.Inject(fault); err != nil {
		s.Fatal(err)
	}
}

// verdict waits for all ranks, and returns the one report that they have printed.
func (s *site) verdict(ranks ...*clitest.Result) (d document) {
	s.Helper()
	s.running.Wait()
	var out, errs string
	for _, r := range ranks {
		out, errs = out+r.Stdout, errs+r.Stderr
	}
	if err := json.Unmarshal([]byte(out), &d); err != nil {
		s.Fatalf("%v\n%s%s", err, out, errs)
	}
	for i, r := range ranks {
		if (r.Code == 0) != d.OK {
			s.Errorf("rank %d exits with %d, and the suspects are %v\n%s", i, r.Code, d.Suspects, errs)
		}
	}
	return d
}

func srun(job, rank, size int) string {
	return fmt.Sprintf("SLURM_JOB_ID=%d SLURM_PROCID=%d SLURM_STEP_NUM_TASKS=%d SLURM_STEP_NODELIST=host[0-%d]", job, rank, size, size-1)
}

// srun starts a rank on each host but the absent ones.
func (s *site) srun(flags string, absent ...int) (ranks []*clitest.Result) {
	for i, h := range s.Hosts() {
		if !slices.Contains(absent, i) {
			ranks = append(ranks, s.start(s.Context(), h, srun(1, i, len(s.Hosts())), flags))
		}
	}
	return ranks
}

func TestEveryLauncher(t *testing.T) {
	for variables, flags := range map[string]string{
		"SLURM_PROCID=# SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=host[0-1,2] SLURM_NODEID=# SLURM_LOCALID=0": "",
		"OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=3":                                                        "--leader host0",
		"OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=3 SLURM_PROCID=0 SLURM_JOB_NODELIST=host[0-2]":            "",
		"PMI_RANK=# PMI_SIZE=3":                                            "--leader 10.0.0.1 --port 999",
		"RANK=# WORLD_SIZE=3 MASTER_ADDR=host0":                            "",
		"DOORBELL_RANK=# DOORBELL_SIZE=3 DOORBELL_HOSTS=host0,host1,host2": "",
		"": "--rank # --ranks 3 --leader host0",
	} {
		onSite(t, "star:3", func(s *site) {
			var ranks []*clitest.Result
			for i, h := range slices.Backward(s.Hosts()) {
				number := strings.NewReplacer("#", fmt.Sprint(i))
				ranks = append(ranks, s.start(s.Context(), h, number.Replace(variables), number.Replace(flags)))
				time.Sleep(time.Second)
			}
			if d := s.verdict(ranks...); !d.OK || len(d.Flows) != 3 || d.Flows[0].Gbits < 80 {
				t.Errorf("%s %s: %+v", variables, flags, d)
			}
		})
	}
}

func TestRanksOfOneHostShareItsAdapters(t *testing.T) {
	for _, each := range []int{2, 3, 5} {
		onSite(t, "rail:2x4", func(s *site) {
			var ranks []*clitest.Result
			for i := range 2 * each {
				ranks = append(ranks, s.start(s.Context(), s.Hosts()[i/each], "", fmt.Sprintf("--rank %d --ranks %d --leader gpu0", i, 2*each)))
			}
			if d := s.verdict(ranks...); !d.OK || len(d.Flows) != 4 || d.Flows[3].From != "gpu0 mlx5_3" || d.Flows[3].To != "gpu1 mlx5_3" {
				t.Errorf("%d ranks on a host: %+v", each, d)
			}
		})
	}
}

func TestTheRestFinishWithoutARankThatNeverStarts(t *testing.T) {
	for _, absent := range []int{0, 2} {
		onSite(t, "star:4", func(s *site) {
			d := s.verdict(s.srun("", absent)...)
			if names(d) != fmt.Sprint("host", absent) || !strings.Contains(d.Suspects[0].Reason, "never started") || len(d.Flows) != 3 {
				t.Errorf("without rank %d: %+v", absent, d)
			}
		})
	}
}

// mortal is a host whose process can be killed, which closes its connections.
type mortal struct {
	host.Host
	life context.Context
}

func (m mortal) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := m.Host.Dial(ctx, address)
	if err == nil {
		context.AfterFunc(m.life, func() { conn.Close() })
	}
	return conn, err
}

func TestTheRestFinishWithoutARankThatDies(t *testing.T) {
	for name, victim := range map[string]int{"process": 2, "power": 2, "leader's power": 0} {
		onSite(t, "star:5", func(s *site) {
			life, kill := context.WithCancel(s.Context())
			defer kill()
			var once sync.Once
			midway := make(chan struct{})
			packets := 0
			defer s.Tap(func(sim.Crossing) {
				if packets++; packets > 600 {
					once.Do(func() { close(midway) })
				}
			})()
			h := s.Hosts()[victim]
			s.start(life, mortal{h, life}, srun(1, victim, 5), "")
			ranks := s.srun("", victim)
			if <-midway; name == "process" {
				kill()
			} else {
				s.inject(sim.Kill(h.Node()))
			}
			d := s.verdict(ranks...)
			sound := slices.DeleteFunc(slices.Clone(d.Flows), func(f flowEntry) bool { return f.From == h.Name() || f.To == h.Name() || f.Gbits == 0 })
			if names(d) != h.Name() || !strings.Contains(d.Suspects[0].Reason, "was lost") || len(sound) != 6 {
				t.Errorf("%s: %+v", name, d)
			}
		})
	}
}

func TestTwoJobsOnTheSameHostsKeepApart(t *testing.T) {
	onSite(t, "star:3", func(s *site) {
		var jobs [2][]*clitest.Result
		for i, h := range s.Hosts() {
			for j := range jobs {
				j = (i + j) % 2
				jobs[j] = append(jobs[j], s.start(s.Context(), h, srun(j, i, 3), []string{"", "--pattern incast"}[j]))
				time.Sleep(time.Second)
			}
		}
		if a, b := s.verdict(jobs[0]...), s.verdict(jobs[1]...); !a.OK || !b.OK || len(a.Flows) != 3 || len(b.Flows) != 2 {
			t.Errorf("%+v\n%+v", a, b)
		}
	})
}

func TestARankThatDoesNotBelongIsTurnedAway(t *testing.T) {
	for want, stranger := range map[string][2]string{
		"it leads another job":                              {srun(2, 2, 3), ""},
		"it has a rank of that number":                      {srun(1, 1, 3), ""},
		"the leader has --size 64K, and the rank --size 4K": {srun(1, 2, 3), "-s 4096"},
	} {
		onSite(t, "star:3", func(s *site) {
			ranks := s.srun("--port 999", 2)
			time.Sleep(time.Second)
			other := s.start(s.Context(), s.Hosts()[2], stranger[0], "--port 999 "+stranger[1])
			if d := s.verdict(ranks...); names(d) != "host2" || len(d.Flows) != 1 {
				t.Errorf("%s: %+v", want, d)
			}
			other.Fails(1, want)
		})
	}
}

// disguised is a host whose adapter does not say that it is simulated.
type disguised struct{ host.Host }

func (d disguised) Sysfs() fs.FS { return withoutBoard{d.Host.Sysfs()} }

type withoutBoard struct{ fs.FS }

func (w withoutBoard) Open(name string) (fs.File, error) {
	if strings.HasSuffix(name, "/board_id") {
		return fstest.MapFS{}.Open(name)
	}
	return w.FS.Open(name)
}

// On hardware there is no plan, and on Ethernet no route.
func TestSuspectsWithoutAPlan(t *testing.T) { nameSuspectsWithoutAPlan(t, small) }

func nameSuspectsWithoutAPlan(t *testing.T, chosen func(string) bool) {
	late := func(p *topo.Port) sim.Fault {
		return sim.Delay(sim.Packets{Link: p, Traffic: sim.DataTraffic}, 300*time.Microsecond)
	}
	slow := func(p *topo.Port) sim.Fault { return sim.Slow(p, ib.Width1x, 0) }
	for _, tc := range []struct {
		spec, node string
		fault      func(*topo.Port) sim.Fault
		want       string
	}{
		{"roce-fattree:4", "", nil, ""},
		{"roce:2+2", "", nil, ""},
		{"fattree:4", "core-0", slow, "agg-0-0 port 3 <-> core-0 port 1"},
		{"roce:4", "host1", slow, "host1"},
		{"roce:4", "host1", late, "host1"},
		{"roce-fattree:4", "core-0", late, "path from "},
	} {
		if !chosen(tc.spec) {
			continue
		}
		onSite(t, tc.spec, func(s *site) {
			if node, err := s.Topology().Find(tc.node); tc.fault != nil && err == nil {
				s.inject(tc.fault(node.Port(1)))
			}
			var ranks []*clitest.Result
			for i, h := range s.Hosts() {
				ranks = append(ranks, s.start(s.Context(), disguised{h}, "", fmt.Sprintf("--rank %d --ranks %d --leader 10.0.0.1", i, len(s.Hosts()))))
			}
			d := s.verdict(ranks...)
			if got := names(d); d.Modelled || got != tc.want && (tc.want != "path from " || !strings.HasPrefix(got, tc.want)) {
				t.Errorf("%s with %s: %v", tc.spec, tc.node, d.Suspects)
			}
			if c := d.Congestion; tc.fault == nil && (*c.Marks == 0 || *c.CNPs == 0 || c.Drops != nil) {
				t.Errorf("the adapters count %v", c)
			}
		})
	}
}
