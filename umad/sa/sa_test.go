package sa_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fatTree returns a client on a fabric of 16 hosts and 20 switches.
func fatTree(t *testing.T) *sa.Client {
	fabric := must(sim.New(sim.Config{Topology: must(topo.FatTree(4))}))
	port := must(umad.Open(fabric.Host(0), umad.Config{}))
	t.Cleanup(func() { port.Close(); fabric.Close() })
	return &sa.Client{Port: port}
}

func TestTablesMatchTheExample(t *testing.T) {
	ctx, c := t.Context(), fatTree(t)
	all := must(sa.Table(ctx, c, mad.NodeRecord{}))
	switches := must(sa.Table(ctx, c, mad.NodeRecord{NodeInfo: mad.NodeInfo{NodeType: ib.Switch}}))
	none := must(sa.Table(ctx, c, mad.NodeRecord{LID: 999}))
	if len(all) != 36 || len(switches) != 20 || len(none) != 0 {
		t.Fatalf("%d nodes, %d switches, %d with an unused LID", len(all), len(switches), len(none))
	}
	ports := mad.PortInfoRecord{EndportLID: switches[0].LID}
	if every, zero := must(sa.Table(ctx, c, ports)), must(sa.Table(ctx, c, ports, "Port")); len(every) != 5 || len(zero) != 1 {
		t.Errorf("a switch has %d ports, %d of them numbered 0", len(every), len(zero))
	}
}

func TestErrorsAreInWords(t *testing.T) {
	c := fatTree(t)
	for _, tc := range []struct {
		example mad.Attribute
		also    []string
		status  mad.Status
		words   string
	}{
		{&mad.NodeRecord{LID: 999}, nil, mad.StatusNoRecords, "status 0x0300 no record matches"},
		{&mad.NodeRecord{}, nil, mad.StatusTooManyRecords, "more than one record matches"},
		{&mad.NodeRecord{}, []string{"Colour"}, 0, `NodeRecord has no field "Colour"`},
		{&mad.NodeInfo{}, nil, 0, "NodeInfo is not a record"},
	} {
		_, err := c.Query(t.Context(), mad.Get, tc.example, tc.also...)
		if status, _ := errors.AsType[mad.Status](err); err == nil || status != tc.status || !strings.Contains(err.Error(), tc.words) {
			t.Errorf("got %v, want %q", err, tc.words)
		}
	}
}

func TestPath(t *testing.T) {
	ctx, c := t.Context(), fatTree(t)
	far := must(sa.Get(ctx, c, mad.NodeRecord{NodeDescription: mad.NodeDescription{Description: mad.MakeText("host-3-1-1")}}))
	byLID := must(c.Path(ctx, mad.PathRecord{DLID: far.LID}))
	byGID := must(c.Path(ctx, mad.PathRecord{DGID: ib.MakeGID(ib.DefaultPrefix, far.NodeInfo.PortGUID)}))
	if byLID != byGID || byLID.SLID != must(c.Port.Status()).LID || byLID.DLID != far.LID {
		t.Errorf("by LID %+v\nby GID %+v", byLID, byGID)
	}
	if _, err := c.Path(ctx, mad.PathRecord{}); err == nil {
		t.Error("a path to nowhere was found")
	}
}

func TestJoinAndLeave(t *testing.T) {
	ctx, c := t.Context(), fatTree(t)
	mgid := must(ib.ParseGID("ff12:601b:ffff::7"))
	if _, err := c.Join(ctx, mad.MCMemberRecord{MGID: mgid}); !errors.Is(err, mad.StatusInsufficientComponents) {
		t.Errorf("joining a group that does not exist gives %v", err)
	}
	group := must(c.Join(ctx, mad.MCMemberRecord{MGID: mgid, QKey: 7, PKey: ib.DefaultPKey}))
	if !group.MLID.IsMulticast() || group.QKey != 7 || group.JoinState != mad.FullMember {
		t.Errorf("joined %+v", group)
	}
	if err := c.Leave(ctx, group); err != nil {
		t.Error(err)
	}
	if left := must(sa.Table(ctx, c, mad.MCMemberRecord{MGID: mgid})); len(left) != 0 {
		t.Errorf("the group outlives its last member: %+v", left)
	}
}
