package ibcm

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/sim/internal/subnet"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var (
	madNames   = [...]string{"REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"}
	eventNames = [...]string{"replied", "established", "rejected", "unanswered", "disconnected", "disconnect-unanswered", "", "looked-up"}
)

// rig is two ports whose ends accept, confirm and answer a disconnect, each after a delay.
type rig struct {
	*fabric.Fabric
	active, passive *Port
	delay           time.Duration
	busy            int // requests that the service has no room for
	fate            func(name string, nth int) fabric.Verdict
	sent, heard     []string
	conns           []*Conn // the passive ones
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newRig() *rig {
	r := &rig{Fabric: fabric.New(clock.New(1))}
	r.Clock.Lock()
	must(0, subnet.Build(r.Fabric, topo.Pair()))
	must(subnet.Manage(subnet.Homes(r.Fabric)[0], sm.Config{}))
	r.active, r.passive = New(r.Nodes[0].Port(1)), New(r.Nodes[1].Port(1))
	r.passive.Services = []Service{r.serve}
	counts := map[string]int{}
	r.Fault = func(c fabric.Crossing) (v fabric.Verdict) {
		m := mad.Message(c.Packet.Payload)
		if index := int(m.AttributeID() - mad.AttrConnectRequest); c.From.IsEndPort() && m.Class() == mad.ClassCM && index < len(madNames) {
			name := madNames[index]
			if r.sent, counts[name] = append(r.sent, name), counts[name]+1; r.fate != nil {
				v = r.fate(name, counts[name])
			}
		}
		return v
	}
	return r
}

func (r *rig) close() {
	r.Clock.Close()
	r.Clock.Unlock()
}

func (r *rig) after(d time.Duration, f func()) { r.Clock.After(&clock.Event{Fire: f}, d) }

// run calls f from an event, so that the timers it sets run at CPU speed too.
func (r *rig) run(f func()) {
	r.after(0, f)
	r.Clock.Settle(func() bool { return false })
}

func (r *rig) handler(side string, c **Conn) func(Event) {
	return func(e Event) {
		if name := eventNames[e.Kind]; e.Status != 0 {
			r.heard = append(r.heard, fmt.Sprint(side, name, e.Status))
		} else if name != "" {
			r.heard = append(r.heard, side+name)
		}
		switch e.Kind {
		case Replied:
			r.after(r.delay, func() { _ = (*c).Confirm() })
		case Disconnected:
			(*c).Disconnect()
		case TimeWaitEnded:
			(*c).Destroy()
		}
	}
}

func (r *rig) serve(c *Conn, _ Parameters) Verdict {
	if r.busy > 0 {
		r.busy--
		return Busy
	}
	r.conns, c.Handler = append(r.conns, c), r.handler("p:", &c)
	r.after(r.delay, func() { _ = c.Accept(Parameters{QPN: 200 + ib.QPN(len(r.conns))}) })
	return Taken
}

func (r *rig) path() Path {
	return Path{PathRecord: mad.PathRecord{SLID: r.active.end.LID, DLID: r.passive.end.LID, PKey: ib.DefaultPKey, MTU: ib.MTU1024, PacketLife: 14}}
}

func (r *rig) connect() (c *Conn) {
	c = must(r.active.Connect(r.path(), 1, Parameters{QPN: 100}, r.handler("a:", &c)))
	return c
}

func (r *rig) want(t *testing.T, sent, heard string) {
	t.Helper()
	if got := strings.Join(r.sent, " "); got != sent {
		t.Errorf("sent %s\nwant %s", got, sent)
	}
	if got := strings.Join(r.heard, " "); got != heard {
		t.Errorf("heard %s\n want %s", got, heard)
	}
}

func lose(lost string, times int) func(string, int) fabric.Verdict {
	return func(name string, nth int) fabric.Verdict { return fabric.Verdict{Drop: name == lost && nth <= times} }
}

func TestConnectAndDisconnect(t *testing.T) {
	const whole = "a:replied p:established p:disconnected a:disconnected"
	for name, c := range map[string]struct {
		rig
		wantSent, wantHeard string
	}{
		"plain":       {rig{}, "REQ REP RTU DREQ DREP", whole},
		"lost REQ":    {rig{fate: lose("REQ", 1)}, "REQ REQ REP RTU DREQ DREP", whole},
		"lost REP":    {rig{fate: lose("REP", 1)}, "REQ REP REP RTU DREQ DREP", whole},
		"lost RTU":    {rig{fate: lose("RTU", 1)}, "REQ REP RTU REP RTU DREQ DREP", whole},
		"lost DREQ":   {rig{fate: lose("DREQ", 1)}, "REQ REP RTU DREQ DREQ DREP", whole},
		"lost DREP":   {rig{fate: lose("DREP", 1)}, "REQ REP RTU DREQ DREP DREQ DREP", whole},
		"full queue":  {rig{busy: 2}, "REQ REQ REQ REP RTU DREQ DREP", whole},
		"slow ends":   {rig{delay: time.Minute}, "REQ REQ MRA REP REP MRA RTU DREQ DREP", whole},
		"no peer":     {rig{fate: lose("REQ", 99)}, "REQ" + strings.Repeat(" REQ", 15), "a:unanswered"},
		"peer leaves": {rig{fate: lose("DREQ", 99)}, "REQ REP RTU" + strings.Repeat(" DREQ", 16), "a:replied p:established a:disconnect-unanswered"},
		"all twice": {
			rig{fate: func(string, int) fabric.Verdict { return fabric.Verdict{Duplicate: true} }},
			"REQ REP RTU RTU DREQ DREP DREP", whole,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig()
			defer r.close()
			r.fate, r.busy, r.delay = c.fate, c.busy, c.delay
			var conn *Conn
			r.run(func() { conn = r.connect() })
			r.run(conn.Disconnect)
			r.want(t, c.wantSent, c.wantHeard)
		})
	}
}

func TestWithdrawnRequest(t *testing.T) {
	r := newRig()
	defer r.close()
	r.delay = time.Second
	r.run(func() { r.after(time.Millisecond, r.connect().Destroy) })
	r.want(t, "REQ REJ", "p:rejected4")
}

// A host that restarts connects again from a QP number that its peer still has.
func TestStaleConnection(t *testing.T) {
	r := newRig()
	defer r.close()
	var old *Conn
	r.run(func() { old = r.connect() })
	old.forget()
	r.run(func() { r.connect() })
	r.run(func() { r.connect() })
	r.want(t, "REQ REP RTU REQ REJ DREQ DREP REQ REP RTU", "a:replied p:established a:rejected10 p:disconnected a:replied p:established")
}

func TestLookupIsRepeated(t *testing.T) {
	r := newRig()
	defer r.close()
	r.fate, r.delay = lose("SIDR_REP", 1), 5*time.Second
	r.run(func() { must(r.active.Lookup(r.path(), 1, nil, r.handler("a:", nil))) })
	r.want(t, "SIDR_REQ SIDR_REQ SIDR_REP SIDR_REQ SIDR_REQ SIDR_REP", "a:looked-up")
}

func TestArbitraryMADsLeaveNothingBehind(t *testing.T) {
	must(0, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		r := newRig()
		defer r.close()
		var conn *Conn
		r.run(func() { conn = r.connect() })
		for range rapid.IntRange(1, 10).Draw(t, "MADs") {
			m := make(mad.Message, mad.Size)
			m.Init(mad.ClassCM, mad.Send, mad.AttrConnectRequest+mad.AttributeID(rapid.IntRange(0, 10).Draw(t, "kind")), 0)
			copy(m.Data(), rapid.SliceOfN(rapid.Byte(), 0, 100).Draw(t, "data"))
			if rapid.Bool().Draw(t, "names the connection") {
				wire.PutUint64(m.Data(), uint64(conn.id)<<32|uint64(conn.peerID))
			}
			r.run(func() { must(0, r.active.agent.Post(conn.to, m)) })
		}
		r.run(func() {
			for _, c := range append(r.conns, conn) {
				c.Destroy()
			}
		})
		if left := len(r.passive.conns) + len(r.passive.remotes) + len(r.active.conns) + len(r.active.remotes); left != 0 {
			t.Fatalf("%d entries are left", left)
		}
	})
}
