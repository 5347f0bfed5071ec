package measure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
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
	MTU         ib.MTU            `json:"mtu,omitempty"`
	Endpoints   []uverbs.Endpoint `json:"endpoints"`
	Memory      uverbs.Remote     `json:"memory,omitzero"`
	cli.Traffic                   // the client's flags, which the server follows unless it has its own
}

// end is one host's queues: for each SL, a QP for the flow and one for probes.
type end struct {
	device *uverbs.Device
	port   uverbs.PortAttrs
	pd     *uverbs.PD
	cq     *uverbs.CQ
	memory *uverbs.MR
	qps    []*uverbs.QP
	asked  cli.Traffic
}

// open returns an end with no QPs yet. Closing its device closes the rest.
func (o *options) open(env *cli.Env) (_ *end, err error) {
	e := &end{asked: env.Traffic}
	if e.device, err = uverbs.Open(env.Host, env.Port.Device); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			e.device.Close()
		}
	}()
	if e.port, err = e.device.Port(env.Port.Number); err != nil {
		return nil, err
	}
	if _, err = e.asked.On(e.port.LinkLayer, 0); err != nil {
		return nil, err
	}
	if e.pd, err = e.device.AllocPD(); err != nil {
		return nil, err
	}
	if e.cq, err = e.device.CreateCQ(uverbs.CQConfig{Depth: (int(ib.MaxSL) + 1) * (depth + 1)}); err != nil {
		return nil, err
	}
	e.memory, err = e.pd.Register(make([]byte, messageSize), uverbs.RemoteWrite)
	return e, err
}

func (e *end) createFlows(levels []ib.SL) (offer, error) {
	mine := offer{Protocol: protocol, Traffic: e.asked}
	for _, sl := range levels {
		mine.Levels = append(mine.Levels, int(sl))
		for range qpsPerFlow {
			qp, err := e.pd.CreateQP(uverbs.QPConfig{SendCQ: e.cq, Sends: depth, Recvs: 1, Port: e.port.Port, PKey: e.asked.PKey})
			if err != nil {
				return mine, err
			}
			e.qps, mine.Endpoints = append(e.qps, qp), append(mine.Endpoints, qp.Endpoint())
		}
	}
	return mine, nil
}

func (e *end) connect(peers []uverbs.Endpoint, levels []ib.SL, mtu ib.MTU) error {
	if len(peers) != len(e.qps) {
		return fmt.Errorf("the peer offers %d QPs for %d SLs", len(peers), len(levels))
	}
	for i, qp := range e.qps {
		if err := qp.Connect(peers[i], uverbs.ConnectConfig{SL: levels[i/qpsPerFlow], MTU: mtu, TrafficClass: e.asked.ClassByte()}); err != nil {
			return err
		}
	}
	return nil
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

// serve takes one client's writes until it hangs up.
func (o *options) serve(ctx context.Context, env *cli.Env) error {
	e, err := o.open(env)
	if err != nil {
		return err
	}
	defer e.device.Close()
	listener, err := env.Host.Listen(ctx, ":"+strconv.Itoa(int(o.tcpPort)))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if !env.Simulated() {
		env.Notef("waiting on TCP port %d; on the other host, run: doorbell qos measure --sl LEVELS %s", o.tcpPort, env.Host.Name())
	}
	conn, err := listener.Accept()
	if err != nil {
		return cmp.Or(ctx.Err(), err)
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
	levels, err := serviceLevels(theirs.Levels)
	if err != nil {
		return mine, err
	}
	e.asked = cli.Traffic{PKey: cmp.Or(e.asked.PKey, theirs.PKey), Class: cmp.Or(e.asked.Class, theirs.Class)}
	if mine, err = e.createFlows(levels); err != nil {
		return mine, err
	}
	mine.Memory = e.memory.Remote()
	return mine, e.connect(theirs.Endpoints, levels, theirs.MTU)
}

// measure is the client.
func (o *options) measure(ctx context.Context, env *cli.Env, server string) error {
	e, err := o.open(env)
	if err != nil {
		return err
	}
	defer e.device.Close()
	mine, err := e.createFlows(o.levels)
	if err != nil {
		return err
	}
	dialing, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	conn, err := env.Host.Dial(dialing, net.JoinHostPort(server, strconv.Itoa(int(o.tcpPort))))
	if err != nil {
		return errors.Join(err, errors.New("start the server there first: doorbell qos measure"))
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
	if err := e.connect(theirs.Endpoints, o.levels, o.mtu); err != nil {
		return err
	}
	key, err := cli.KeyOf(e.device, e.qps[0])
	if err != nil {
		return err
	}
	used, _ := e.asked.On(e.port.LinkLayer, key) // open has vetted it
	env.NoteTraffic(used)
	r, err := o.run(ctx, env, e, &theirs)
	if err != nil {
		return err
	}
	r.From, r.To, r.Traffic = env.Host.Name(), server, used
	return r.write(env)
}
