package pingpong

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/meet"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// end is the client or the server.
type end struct {
	*options
	env    *cli.Env
	server string // empty on the server itself

	device string
	port   uverbs.PortAttrs
	cq     *uverbs.CQ
	lanes  []*lane
	byQPN  map[ib.QPN]*lane
	buffer *buffer
	result result
}

// lane is a QP, on which one message goes to and fro.
type lane struct {
	qp      *uverbs.QP
	send    uverbs.Work
	pending uint64 // the IDs whose completion the next send waits for
}

func (o *options) runEnd(ctx context.Context, env *cli.Env, server string) (err error) {
	dev, err := uverbs.Open(env.Host, env.Port.Device)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	e := &end{options: o, env: env, server: server, byQPN: map[ib.QPN]*lane{}}
	if err := e.setUp(dev); err != nil {
		return err
	}
	return e.run(ctx)
}

func (e *end) isClient() bool { return e.server != "" }

func (e *end) setUp(dev *uverbs.Device) error {
	port, err := dev.Port(e.env.Port.Number)
	if err != nil {
		return err
	}
	service, err := e.service(dev)
	if err != nil {
		return err
	}
	if err := e.vetPort(dev.Name(), &port); err != nil {
		return err
	}
	e.device, e.port = dev.Name(), port
	most := service.Limits.Recvs
	if e.shared {
		most = dev.Attrs().MaxSRQWR
	}
	if e.receives > most { // refused here, before a CQ of that depth takes memory
		return fmt.Errorf("--rx-depth is %d, and %s's limit is %d receives in a queue", e.receives, dev.Name(), most)
	}
	pd, err := dev.AllocPD()
	if err != nil {
		return err
	}
	e.cq, err = dev.CreateCQ(uverbs.CQConfig{Depth: e.receives + e.qps, Timestamps: e.timestamps})
	if err != nil {
		return err
	}
	if e.buffer, err = e.newBuffer(pd); err != nil {
		return err
	}
	config := uverbs.QPConfig{Type: e.transport, SendCQ: e.cq, Sends: 1, Recvs: e.receives, Port: port.Port, GIDIndex: e.gid(), PKey: e.env.Traffic.PKey}
	if e.shared {
		if config.SRQ, err = pd.CreateSRQ(uverbs.SRQConfig{Recvs: e.receives}); err != nil {
			return err
		}
	}
	for range e.qps {
		qp, err := pd.CreateQP(config)
		if err != nil {
			return err
		}
		e.addLane(qp)
	}
	if port.NeedsGRH || e.gid() != nil {
		e.giveGIDs()
	}
	if e.result.Traffic, err = e.env.Traffic.On(port.LinkLayer, e.lanes[0].qp.Endpoint().PKey); err != nil {
		return err
	}
	e.buffer.queue = e.lanes[0].qp
	if e.shared {
		e.buffer.queue = config.SRQ
	}
	return e.buffer.postAll()
}

// service names the pingpong to run if the device lacks this one's type of QP.
func (e *end) service(dev *uverbs.Device) (uverbs.Service, error) {
	switch {
	case !dev.Can(e.transport) && dev.Can(uverbs.SRD):
		return uverbs.Service{}, fmt.Errorf("%s is an EFA, which has no %v; run pingpong srd or pingpong ud", dev.Name(), e.transport)
	case !dev.Can(e.transport) && e.transport == uverbs.SRD && dev.Can(uverbs.RC):
		return uverbs.Service{}, fmt.Errorf("%s has no SRD, which is EFA's; run pingpong rc, or simulate an EFA with --topology efa:2", dev.Name())
	}
	return dev.Service(e.transport)
}

func (e *end) vetPort(device string, port *uverbs.PortAttrs) error {
	switch {
	case port.State == ib.PortDown:
		return fmt.Errorf("%s port %d is down, in physical state %v", device, port.Port, port.Phys)
	case port.LID == 0 && port.LinkLayer == ib.InfiniBand:
		return fmt.Errorf("couldn't get local LID: %s port %d is in state %v, with no subnet manager", device, port.Port, port.State)
	case e.transport == uverbs.UD && e.size > port.ActiveMTU.Bytes():
		return fmt.Errorf("requested size larger than port MTU (%d): a datagram of %d bytes must fit in one packet", port.ActiveMTU.Bytes(), e.size)
	case e.sl != 0 && port.LinkLayer == ib.LinkUnspecified:
		return fmt.Errorf("--sl has no meaning on %s, whose addresses hold no service level", device)
	case int64(e.size) > port.MaxMessage:
		return fmt.Errorf("requested size %d is larger than the port's longest message (%d)", e.size, port.MaxMessage)
	}
	return nil
}

func (e *end) addLane(qp *uverbs.QP) {
	l := &lane{qp: qp, send: e.buffer.sendWork(qp.Capacity().Inline), pending: recvID}
	e.lanes, e.byQPN[qp.Number()] = append(e.lanes, l), l

	endpoint := qp.Endpoint()
	e.result.Local = append(e.result.Local, address{LID: endpoint.LID, QPN: endpoint.QPN, PSN: endpoint.PSN})
}

// stockRetries is how long a stock RC peer may need to repeat its last message: three ACK timeouts.
const stockRetries = 3 * 67 * time.Millisecond

func (e *end) run(ctx context.Context) error {
	e.printLocal()
	side := &sideChannel{records: 1, timeout: e.timeout}
	if e.shared {
		side.records = srqRecords
	}
	var err error
	exchange := e.exchangeAsServer
	if e.isClient() {
		side.conn, err = meet.Dial(ctx, e.env.Host, meet.Address(e.server, e.options.port), "-p", e.timeout)
		exchange = e.exchangeAsClient
	} else {
		side.conn, err = meet.Accept(ctx, e.env.Host, e.options.port, func() {})
	}
	if err != nil {
		return err
	}
	defer side.conn.Close()
	if err := exchange(ctx, side); err != nil {
		return err
	}
	e.printRemote()
	if e.isClient() || !e.env.Simulated() {
		e.env.NoteTraffic(e.result.Traffic)
	}
	if err := e.runLoop(ctx); err != nil {
		return err
	}
	if e.transport == uverbs.RC || e.transport == uverbs.SRD {
		side.awaitPeer(ctx, stockRetries)
	}
	return e.printResult()
}

func (e *end) exchangeAsClient(ctx context.Context, side *sideChannel) error {
	if err := side.sendAddresses(ctx, e.result.Local); err != nil {
		return err
	}
	if err := e.connect(ctx, side); err != nil {
		return err
	}
	return side.sendDone(ctx)
}

func (e *end) exchangeAsServer(ctx context.Context, side *sideChannel) error {
	if err := e.connect(ctx, side); err != nil {
		return err
	}
	if !e.result.Remote[0].GID.IsZero() { // the client may be a virtual function
		e.giveGIDs()
	}
	if err := side.sendAddresses(ctx, e.result.Local); err != nil {
		return err
	}
	return side.readDone(ctx)
}

// connect reads the peer's addresses, and points each lane at one.
func (e *end) connect(ctx context.Context, side *sideChannel) (err error) {
	if e.result.Remote, err = side.readAddresses(ctx, e.qps); err != nil {
		return err
	}
	config := uverbs.ConnectConfig{SL: ib.SL(e.sl), TrafficClass: e.env.Traffic.ClassByte()}
	config.MTU, _ = ib.MTUOf(e.mtu) // vetted, or UD's lack of one
	gid, err := e.peerGID(ctx, e.result.Remote[0])
	if err != nil {
		return err
	}
	for i, l := range e.lanes {
		remote := e.result.Remote[i]
		if remote.LID == 0 && remote.GID.IsZero() {
			return errors.New("the peer gave neither a LID nor a GID; on RoCE and EFA a stock pingpong needs -g")
		}
		peer := uverbs.Endpoint{LID: remote.LID, GID: gid, QPN: remote.QPN, PSN: remote.PSN, NeedsGRH: !gid.IsZero()}
		if e.datagrams() {
			l.send.To, err = l.qp.Destination(peer, config)
		} else {
			err = l.qp.Connect(peer, config)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
