package measure

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Each end sends one offer over TCP, the client first. The client hangs up when
// it has finished.
const (
	protocol        = "doorbell qos measure 1"
	maxOffer        = 64 << 10
	exchangeTimeout = 10 * time.Second
)

type offer struct {
	Protocol    string            `json:"protocol"`
	Error       string            `json:"error,omitempty"`
	Levels      []int             `json:"levels"`
	Classes     []int             `json:"classes,omitempty"` // the traffic class of each level
	MTU         ib.MTU            `json:"mtu,omitempty"`
	Endpoints   []uverbs.Endpoint `json:"endpoints"`
	Memory      uverbs.Remote     `json:"memory,omitzero"`
	cli.Traffic                   // the client's flags, which the server follows unless it has its own
}

// end is one host's flows: for each class, one that streams and one for probes.
// They start at different times, so each kind has an engine of its own.
type end struct {
	streams, probes engine
	asked           cli.Traffic
}

type engine struct {
	*traffic.End
	slots traffic.Slots
	flows []*traffic.Flow
}

// open returns an end with no flows yet.
func open(env *cli.Env) (*end, error) {
	e := &end{asked: env.Traffic}
	err := e.streams.open(env)
	if err == nil {
		_, err = e.asked.On(e.streams.Port.LinkLayer, 0)
	}
	if err == nil {
		err = e.probes.open(env)
	}
	if err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (g *engine) open(env *cli.Env) (err error) {
	if g.End, err = traffic.Open(env.Host, traffic.Config{Device: env.Port.Device, Port: env.Port.Number, Sleep: env.Simulated()}); err != nil {
		return err
	}
	if device := g.PD.Device(); device.Can(uverbs.SRD) {
		return fmt.Errorf("%s is an EFA, which has no lanes or priorities to measure; for its bandwidth, use doorbell perf with -c SRD", device.Name())
	}
	g.slots.MR, err = g.PD.Register(make([]byte, messageSize), uverbs.RemoteWrite)
	return err
}

func (e *end) close() {
	for _, g := range []engine{e.streams, e.probes} {
		if g.End != nil {
			g.Close()
		}
	}
}

// createFlows makes two flows for each class. A server offers one memory, so one engine has all of its flows.
func (e *end) createFlows(classes []class, probes *engine) (all []*traffic.Flow, mine offer, _ error) {
	mine = offer{Protocol: protocol, Traffic: e.asked}
	for _, c := range classes {
		mine.Levels, mine.Classes = append(mine.Levels, int(c.sl)), append(mine.Classes, int(c.traffic))
		for _, g := range []*engine{&e.streams, probes} {
			f, err := g.NewFlow(uverbs.QPConfig{Sends: depth, Recvs: 1, PKey: e.asked.PKey})
			if err != nil {
				return nil, mine, err
			}
			all, g.flows, mine.Endpoints = append(all, f), append(g.flows, f), append(mine.Endpoints, f.QP.Endpoint())
		}
	}
	return all, mine, nil
}

func connect(flows []*traffic.Flow, peer *offer, classes []class, mtu ib.MTU) error {
	if len(peer.Endpoints) != len(flows) {
		return fmt.Errorf("the peer offers %d QPs for %d SLs", len(peer.Endpoints), len(classes))
	}
	for i, f := range flows {
		c := classes[i/2]
		config := uverbs.ConnectConfig{SL: c.sl, MTU: mtu, TrafficClass: c.traffic}
		if err := f.Connect(traffic.Offer{Endpoint: peer.Endpoints[i], Memory: peer.Memory}, config); err != nil {
			return err
		}
	}
	return nil
}

// classes returns what a client asks for. The server's own --tclass counts for what it sends.
func (o *offer) classes(own *uint8) (all []class, _ error) {
	if len(o.Levels) == 0 || len(o.Levels) > int(ib.MaxSL)+1 {
		return nil, fmt.Errorf("the client asks for %d SLs", len(o.Levels))
	}
	for i, sl := range o.Levels {
		if _, err := serviceLevels([]int{sl}); err != nil {
			return nil, err
		}
		c := class{sl: ib.SL(sl)}
		if own != nil {
			c.traffic = *own
		} else if i < len(o.Classes) {
			c.traffic = uint8(o.Classes[i])
		}
		all = append(all, c)
	}
	return all, nil
}

func readOffer(ctx context.Context, conn net.Conn) (theirs offer, err error) {
	_ = conn.SetReadDeadline(time.Now().Add(exchangeTimeout)) // a broken connection shows in the read
	switch err = json.NewDecoder(io.LimitReader(conn, maxOffer)).Decode(&theirs); {
	case ctx.Err() != nil:
		return theirs, ctx.Err()
	case err != nil:
		return theirs, fmt.Errorf("%v does not answer as qos measure does: %w", conn.RemoteAddr(), err)
	case theirs.Protocol != protocol:
		return theirs, fmt.Errorf("%v speaks %q, not %q", conn.RemoteAddr(), theirs.Protocol, protocol)
	case theirs.Error != "":
		return theirs, fmt.Errorf("the server failed: %s", cli.Safe(theirs.Error))
	}
	return theirs, conn.SetReadDeadline(time.Time{})
}

func (o *options) runEnd(ctx context.Context, env *cli.Env, server string) error {
	e, err := open(env)
	if err != nil {
		return err
	}
	defer e.close()
	if server == "" {
		return o.serve(ctx, env, e)
	}
	return o.measure(ctx, env, e, server)
}

// serve takes one client's writes until it hangs up.
func (o *options) serve(ctx context.Context, env *cli.Env, e *end) error {
	conn, err := meet.Accept(ctx, env.Host, int(o.tcpPort), func() {
		if !env.Simulated() {
			env.Notef("waiting on TCP port %d; on the other host, run: doorbell qos measure --sl LEVELS %s", o.tcpPort, env.Host.Name())
		}
	})
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	mine, err := e.accept(ctx, conn)
	if err != nil {
		mine = offer{Protocol: protocol, Error: err.Error()}
	}
	if sent := json.NewEncoder(conn).Encode(mine); sent != nil || err != nil && !env.Simulated() {
		return cmp.Or(err, sent) // on the simulator, the client's report is the only one
	}
	_, err = io.Copy(io.Discard, io.LimitReader(conn, maxOffer))
	return cmp.Or(ctx.Err(), err)
}

func (e *end) accept(ctx context.Context, conn net.Conn) (mine offer, _ error) {
	theirs, err := readOffer(ctx, conn)
	if err != nil {
		return mine, err
	}
	classes, err := theirs.classes(e.asked.Class)
	if err != nil {
		return mine, err
	}
	e.asked = cli.Traffic{PKey: cmp.Or(e.asked.PKey, theirs.PKey), Class: cmp.Or(e.asked.Class, theirs.Class)}
	flows, mine, err := e.createFlows(classes, &e.streams)
	if err != nil {
		return mine, err
	}
	mine.Memory = e.streams.slots.MR.Remote()
	return mine, connect(flows, &theirs, classes, theirs.MTU)
}

// measure is the client.
func (o *options) measure(ctx context.Context, env *cli.Env, e *end, server string) error {
	classes, err := o.classes(env, e.streams.Port.LinkLayer)
	if err != nil {
		return err
	}
	flows, mine, err := e.createFlows(classes, &e.probes)
	if err != nil {
		return err
	}
	conn, err := meet.Dial(ctx, env.Host, meet.Address(server, int(o.tcpPort)), "-p", exchangeTimeout)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	mine.MTU = o.mtu
	if err := json.NewEncoder(conn).Encode(mine); err != nil {
		return err
	}
	theirs, err := readOffer(ctx, conn)
	if err != nil {
		return err
	}
	if err := connect(flows, &theirs, classes, o.mtu); err != nil {
		return err
	}
	key, err := cli.KeyOf(e.streams.Device, flows[0].QP)
	if err != nil {
		return err
	}
	used, _ := e.asked.On(e.streams.Port.LinkLayer, key) // open has vetted it
	if slices.ContainsFunc(classes, func(c class) bool { return c.traffic != classes[0].traffic }) {
		used.Class = nil // each flow has its own
	} else if used.Class != nil {
		used.Class = &classes[0].traffic
	}
	env.NoteTraffic(used)
	r, err := o.run(ctx, env, e, classes, theirs.Endpoints[0])
	if err != nil {
		return err
	}
	r.From, r.To, r.Traffic = env.Host.Name(), server, used
	return r.write(env)
}
