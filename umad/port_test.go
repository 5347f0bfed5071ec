package umad_test

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func TestAgents(t *testing.T) {
	checkAgents(t, func(t *testing.T, config umad.Config) (client, server *umad.Port, to umad.Address) {
		fabric := simtest.New(t)
		client, server = open(t, fabric.Host(0), config), open(t, fabric.Host(1), config)
		return client, server, umad.Address{LID: must(server.Status()).LID}
	})
}

// listing is a host that has ports in sysfs, and no device nodes.
type listing struct {
	host.Base
	files fstest.MapFS
}

func (l listing) Sysfs() fs.FS { return l.files }

// listed takes ports such as "mlx5_0 1 InfiniBand 4: ACTIVE".
func listed(ports ...string) listing {
	files := fstest.MapFS{}
	for i, port := range ports {
		words := strings.SplitN(port, " ", 4)
		node, dir := fmt.Sprint("class/infiniband_mad/umad", i), "class/infiniband/"+words[0]+"/ports/"+words[1]
		for j, name := range []string{node + "/ibdev", node + "/port", dir + "/link_layer", dir + "/state"} {
			files[name] = &fstest.MapFile{Data: []byte(words[j] + "\n")}
		}
	}
	return listing{files: files}
}

func TestOpenPrefersALinkedInfiniBandPort(t *testing.T) {
	h := listed("mlx5_10 1 InfiniBand 4: ACTIVE", "mlx5_0 1 Ethernet 4: ACTIVE", "mlx5_1 1 InfiniBand 1: DOWN",
		"mlx5_2 1 InfiniBand 1: DOWN", "mlx5_2 2 InfiniBand 2: INIT")
	for config, want := range map[umad.Config]string{
		{}: "mlx5_2 port 2", {Port: 1}: "mlx5_10 port 1", {Device: "mlx5_0"}: "mlx5_0 port 1", {Device: "mlx5_2", Port: 1}: "mlx5_2 port 1",
	} {
		if got := open(t, h, config).String(); got != want {
			t.Errorf("%+v opens %s, want %s", config, got, want)
		}
	}
	if _, err := umad.Open(h, umad.Config{Device: "mlx4_0"}); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), "mlx5_1 port 1") {
		t.Errorf("an unknown device gives %v", err)
	}
}

func TestUnusablePortsSayWhy(t *testing.T) {
	for port, want := range map[string]string{
		"mlx5_0 1 Ethernet 4: ACTIVE":   "link layer Ethernet",
		"mlx5_0 1 InfiniBand 1: DOWN":   "it has no link",
		"mlx5_0 1 InfiniBand 2: INIT":   "no subnet manager",
		"mlx5_0 1 InfiniBand 4: ACTIVE": "/dev/infiniband/umad0",
	} {
		err := open(t, listed(port), umad.Config{}).Get(t.Context(), umad.Target{LID: 1}, new(mad.NodeInfo), 0)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, umad.ErrNoSubnetManager) != (want == "no subnet manager") {
			t.Errorf("%s gives %v, want %q", port, err, want)
		}
	}
}

func TestOpenRefusesPatienceThatWouldWrap(t *testing.T) {
	for _, config := range []umad.Config{{Tries: -1}, {Tries: umad.MaxTries + 1}, {Timeout: -1}, {Timeout: umad.MaxTimeout + 1}} {
		if _, err := umad.Open(listed("mlx5_0 1 InfiniBand 4: ACTIVE"), config); err == nil {
			t.Errorf("%+v was accepted", config)
		}
	}
}

func TestGetByLIDAndByRoute(t *testing.T) {
	fabric := simtest.New(t)
	port, peer := open(t, fabric.Host(0), umad.Config{}), must(open(t, fabric.Host(1), umad.Config{}).Status())
	for _, text := range []string{"0,1,2", fmt.Sprint(peer.LID)} {
		var info mad.NodeInfo
		if err := port.Get(t.Context(), must(umad.ParseTarget(text)), &info, 0); err != nil || info.PortGUID != peer.GID.GUID() {
			t.Errorf("%s is %v, %v; want %v", text, info.PortGUID, err, peer.GID.GUID())
		}
	}
	for want, err := range map[string]error{
		"it must start 0,1":         port.Get(t.Context(), umad.Target{Route: mad.Route{2}}, new(mad.NodeInfo), 0),
		"give a LID":                port.Get(t.Context(), umad.Target{}, new(mad.PortCounters), 0),
		"is no attribute of subnet": port.Get(t.Context(), umad.Target{LID: 1}, new(mad.PathRecord), 0),
		"SubnGet(PortInfo) modifier 0x9 route 0,1: status 0x001c invalid attribute or modifier value": port.Get(t.Context(), umad.Target{Route: mad.Route{1}}, new(mad.PortInfo), 9),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestBatchCallsBackInOrder(t *testing.T) {
	batch := umad.Batch{Port: open(t, simtest.New(t).Host(0), umad.Config{})}
	var got []string
	var ask func(route mad.Route)
	ask = func(route mad.Route) {
		name := new(mad.NodeDescription)
		batch.Get(umad.Target{Route: route}, name, 0, func(err error) {
			got = append(got, fmt.Sprint(name.Description, " ", err == nil))
			if len(got) == 1 {
				ask(mad.Route{1})
			}
		})
	}
	ask(mad.Route{1, 2}) // is answered last
	ask(mad.Route{7})    // cannot be sent
	ask(nil)
	if err := batch.Run(t.Context()); err != nil || !slices.Equal(got, []string{"host1 true", " false", "host0 true", "switch0 true"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestResetViolations(t *testing.T) {
	port := open(t, simtest.New(t).Host(0), umad.Config{})
	var before, after mad.PortInfo
	err := port.Get(t.Context(), umad.Target{}, &before, 1)
	before = before.Unchanged()
	before.PKeyViolations, before.QKeyViolations = 3, 4
	err = errors.Join(err, port.Set(t.Context(), umad.Target{}, &before, 1))
	if err != nil || before.PKeyViolations != 3 {
		t.Fatalf("presetting the counters gives %d, %v", before.PKeyViolations, err)
	}
	err = errors.Join(port.ResetViolations(t.Context(), umad.PKeyViolations), port.Get(t.Context(), umad.Target{}, &after, 1))
	if before.PKeyViolations = 0; err != nil || after != before {
		t.Errorf("got %+v, %v\nwant %+v", after, err, before)
	}
}

func TestClaimSM(t *testing.T) {
	port := open(t, simtest.New(t).Host(0), umad.Config{})
	isSM := func() bool {
		var info mad.PortInfo
		if err := port.Get(t.Context(), umad.Target{}, &info, 0); err != nil {
			t.Fatal(err)
		}
		return info.CapabilityMask&mad.IsSM != 0
	}
	claim := must(port.ClaimSM())
	during := isSM()
	if err := claim.Close(); err != nil || !during || isSM() {
		t.Errorf("IsSM was %v and is %v, %v", during, isSM(), err)
	}
}
