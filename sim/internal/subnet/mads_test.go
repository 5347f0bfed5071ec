package subnet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func vendorMessage(size int) mad.Message {
	m := make(mad.Message, mad.FirstVendorClass.DataOffset()+size)
	m.Init(mad.FirstVendorClass, mad.Set, 1, 0)
	m.SetRMPP()
	(&mad.VendorHeader{OUI: 1}).Encode(m[mad.ClassHeaderOffset:])
	for i := range m.Data() {
		m.Data()[i] = byte(i % 251)
	}
	return m
}

func TestRMPPEchoesWholeMessagesUnderFaults(t *testing.T) {
	for _, size := range []int{0, 1, 215, 216, 217, 432, 65 * 216, 40_000} {
		for _, oneIn := range []int{1 << 30, 20} {
			r := managed(t, "pair", sm.Config{})
			r.Fault = func(fabric.Crossing) fabric.Verdict {
				if r.Clock.Rand().IntN(oneIn) != 0 {
					return fabric.Verdict{}
				}
				return []fabric.Verdict{{Drop: true}, {Duplicate: true}, {Delay: time.Microsecond}}[r.Clock.Rand().IntN(3)]
			}
			registration := mads.Registration{QPN: 1, Class: mad.FirstVendorClass, Version: 1, OUI: 1, RMPPVersion: 1}
			client := must(mads.Of(r.port("host0")).Register(registration))
			var server *mads.Agent
			served := 0
			// As on Linux, the ACKs of a GetResp arrive as Gets.
			registration.Methods, registration.Receive = mads.MethodSet(mad.Get, mad.Set), func(from mads.Address, m mad.Message) {
				served++
				m.Answer(0)
				_ = server.Send(from, m, mads.Wait{Retries: 20})
			}
			server = must(mads.Of(r.port("host1")).Register(registration))
			request := vendorMessage(size)
			var echo mad.Message
			r.during(func() {
				// The client outwaits the server's repeats, and itself repeats within the server's patience.
				_ = client.Send(mads.Address{LID: r.port("host1").LID, QPN: 1}, request, mads.Wait{Timeout: time.Hour, Retries: 20,
					Done: func(_ mads.Address, m mad.Message, err error) {
						if err == nil {
							echo = slices.Clone(m)
						}
					}})
			})
			if echo == nil || served != 1 || !bytes.Equal(echo.Data(), request.Data()) {
				t.Errorf("%d bytes, a fault in %d: served %d times, and the echo has %d bytes", size, oneIn, served, len(echo))
			}
		}
	}
}

func TestRequestIsRepeatedAndThenTimesOut(t *testing.T) {
	r := managed(t, "pair", sm.Config{})
	tries := 0
	mads.Of(r.port("host1")).Interfere = func(mad.Message) (mad.Status, bool) { tries++; return 0, true }
	agent, began := must(mads.Of(r.port("host0")).Register(mads.Registration{})), r.Clock.Now()
	var result error
	r.during(func() {
		_ = agent.Send(mads.Address{LID: r.port("host1").LID}, mad.New(mad.ClassSubnet, mad.Get, &mad.NodeInfo{}, 0),
			mads.Wait{Timeout: time.Second, Retries: 2, Done: func(_ mads.Address, _ mad.Message, err error) { result = err }})
	})
	if took := r.Clock.Now() - began; tries != 3 || took != 3*time.Second || !errors.Is(result, syscall.ETIMEDOUT) {
		t.Errorf("%d tries in %v, then %v", tries, took, result)
	}
}

func TestDirectedRoutesWithLegsByLID(t *testing.T) {
	r := reference(t)
	host2, spine1, host5 := r.port("host2"), r.port("spine1").LID, r.port("host5").LID
	for _, tc := range []struct {
		to, drSLID, drDLID ib.LID
		route              mad.Route
		want               string
	}{
		{spine1, host2.LID, ib.PermissiveLID, mad.Route{2, 1}, "host4"},
		{spine1, host2.LID, ib.PermissiveLID, nil, "spine1"},
		{ib.PermissiveLID, ib.PermissiveLID, host5, mad.Route{1, 8}, "host5"},
		{spine1, host2.LID, host5, mad.Route{2}, "host5"},
		{ib.PermissiveLID, ib.PermissiveLID, ib.PermissiveLID, mad.Route{1, 3, 2}, ""}, // through an adapter
		{ib.PermissiveLID, ib.PermissiveLID, ib.PermissiveLID, mad.Route{1, 9}, ""},
	} {
		m := mad.New(mad.ClassDirected, mad.Get, &mad.NodeDescription{}, 0)
		m.SetRoute(tc.route)
		binary.BigEndian.PutUint32(m[32:], uint32(tc.drSLID)<<16|uint32(tc.drDLID))
		var got mad.NodeDescription
		if answer := r.ask(host2, tc.to, m); answer != nil {
			_ = got.Decode(answer.Data())
		}
		if got.Description.String() != tc.want {
			t.Errorf("%+v reaches %q", tc, got.Description)
		}
	}
}

// exchangeAttribute sends a and decodes the answer into it.
func (r *rig) exchangeAttribute(from *fabric.Port, to ib.LID, class mad.Class, method mad.Method, a mad.Attribute, modifier uint32) {
	r.Helper()
	answer := r.ask(from, to, mad.New(class, method, a, modifier))
	if answer == nil || answer.Status() != mad.StatusOK || a.Decode(answer.Data()) != nil {
		r.Fatalf("%v(%s) is answered by %v", method, a.Layout().Name, answer)
	}
}

func TestPortInfoDisablesAndEnablesALink(t *testing.T) {
	r := managed(t, "pair", sm.Config{})
	from, hub := r.port("host0"), r.port("switch0").LID
	for _, step := range []struct {
		phys ib.PhysState
		want ib.PortState
	}{{ib.PhysDisabled, ib.PortDown}, {ib.PhysPolling, ib.PortActive}} {
		var info mad.PortInfo
		r.exchangeAttribute(from, hub, mad.ClassSubnet, mad.Get, &info, 2)
		info = info.Unchanged()
		info.PhysState = step.phys
		r.exchangeAttribute(from, hub, mad.ClassSubnet, mad.Set, &info, 2)
		if got := r.port("host1").State; got != step.want {
			t.Errorf("after %v, the peer is %v", step.phys, got)
		}
	}
}

func TestMKeyProtects(t *testing.T) {
	r := managed(t, "pair", sm.Config{})
	from, to := r.port("host0"), r.port("host1").LID
	var info mad.PortInfo
	r.exchangeAttribute(from, to, mad.ClassSubnet, mad.Get, &info, 0)
	info = info.Unchanged()
	info.MKey, info.MKeyProtectBits = 7, 1
	r.exchangeAttribute(from, to, mad.ClassSubnet, mad.Set, &info, 0)
	if r.ask(from, to, mad.New(mad.ClassSubnet, mad.Set, new(info.Unchanged()), 0)) != nil {
		t.Error("a Set without the key is answered")
	}
	if r.exchangeAttribute(from, to, mad.ClassSubnet, mad.Get, &info, 0); info.MKey != 0 || info.MKeyViolations != 1 {
		t.Errorf("a Get without the key shows key %v and %d violations", info.MKey, info.MKeyViolations)
	}
}

// listener counts the data packets that reach a port.
type listener int

func (*listener) Pull(ib.SL) *wire.Packet   { return nil }
func (l *listener) Receive(*wire.Packet)    { *l++ }
func (*listener) PortChanged(fabric.Change) {}

func (r *rig) sendData(from *fabric.Port, to ib.LID, size int) {
	p := r.Packets.Get()
	p.Opcode, p.SLID, p.DLID, p.SrcQP, p.DestQP = wire.UD|wire.SendOnly, from.LID, to, 2, ib.MulticastQPN
	p.Resize(size)
	r.during(func() { from.Send(p) })
}

func TestCountersMoveSaturateAndClear(t *testing.T) {
	r := managed(t, "star:3", sm.Config{})
	from, hub := r.port("host0"), r.port("switch0").LID
	r.exchangeAttribute(from, hub, mad.ClassPerformance, mad.Set, &mad.PortCounters{PortSelect: mad.AllPorts, CounterSelect: 0xffff}, 0)
	r.sendData(r.port("host1"), r.port("host2").LID, 1000)
	r.sendData(r.port("host1"), 999, 0)
	r.port("host1").Peer.Counters.LinkDowned = 300
	c := mad.PortCounters{PortSelect: 2}
	r.exchangeAttribute(from, hub, mad.ClassPerformance, mad.Get, &c, 0)
	want := mad.PortCounters{PortSelect: 2, PortRcvPkts: 2, PortRcvData: (1000 + 2*32) / 4, PortRcvSwitchRelayErrors: 1, LinkDownedCounter: 255}
	if c != want {
		t.Errorf("counters %+v, want %+v", c, want)
	}
}

func TestMulticastTreeReachesEachMemberOnce(t *testing.T) {
	r := managed(t, "fattree:4", sm.Config{})
	ports := r.adapters()
	heard := make([]listener, len(ports))
	change := func(method mad.Method, member int, state mad.JoinState) ib.LID {
		record := mad.MCMemberRecord{MGID: ib.GID{0xff, 0x12, 15: 1}, PortGID: ports[member].GID(0), PKey: ib.DefaultPKey, JoinState: state}
		m := mad.New(mad.ClassSA, method, &record, 0)
		mask := record.Layout().Mask("MGID", "PortGID", "JoinState", "QKey", "TrafficClass", "PKey", "SL", "FlowLabel")
		(&mad.SAHeader{ComponentMask: mask}).Encode(m[mad.ClassHeaderOffset:])
		answer := r.ask(ports[member], ports[member].SMLID, m)
		if answer == nil || answer.Status() != mad.StatusOK || record.Decode(answer.Data()) != nil {
			t.Fatalf("%v is answered by %v", m, answer)
		}
		return record.MLID
	}
	check := func(mlid ib.LID, sender int, want ...int) {
		t.Helper()
		for i, p := range ports {
			heard[i], p.Adapter = 0, &heard[i]
		}
		r.sendData(ports[sender], mlid, 8)
		for i, n := range heard {
			if expected := slices.Contains(want, i); i != sender && (n > 1 || n == 1 != expected) {
				t.Errorf("from %d, host %d got %d copies; the members are %v", sender, i, n, want)
			}
		}
	}
	mlid := change(mad.Set, 5, mad.FullMember)
	for _, member := range []int{0, 4, 9, 15} {
		change(mad.Set, member, mad.FullMember)
	}
	change(mad.Set, 12, mad.SendOnlyNonMember)
	check(mlid, 9, 0, 4, 5, 15)
	check(mlid, 12, 0, 4, 5, 9, 15)
	change(mad.Delete, 0, mad.FullMember)
	r.during(func() { path(ports[15], ports[4].LID)[1].Link.Cut() })
	check(mlid, 15, 4, 5, 9)
	for _, member := range []int{4, 5, 9, 15} {
		change(mad.Delete, member, mad.FullMember)
	}
	if check(mlid, 12); r.manager.Groups[1] != nil {
		t.Error("the group outlives its last full member")
	}
}
