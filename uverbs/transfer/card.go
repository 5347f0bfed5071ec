package transfer

import (
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// card is a rail's open device. It never changes, and needs no lock.
type card struct {
	dev     *uverbs.Device
	port    ib.Port
	pd      *uverbs.PD
	cq      *uverbs.CQ
	service uverbs.Service
	kind    string
	// A lane proves itself by reading the peer's probe page into its own. That
	// takes a packet of full size, and the key of the very adapter that was meant.
	probe *uverbs.MR
}

const probeSize = 4096

func openCard(h host.Host, name string, port ib.Port) (*card, error) {
	dev, err := uverbs.Open(h, name)
	if err != nil {
		return nil, err
	}
	c := &card{dev: dev, port: port}
	if err := c.prepare(); err != nil {
		return nil, errors.Join(err, dev.Close())
	}
	return c, nil
}

func (c *card) prepare() error {
	for _, s := range c.dev.Services() {
		if (s.Type == uverbs.RC || s.Type == uverbs.SRD) && s.Has(uverbs.OpRead) {
			c.service = s
		}
	}
	if !c.service.Reliable {
		return fmt.Errorf("%s: %w: it has no reliable QP that does RDMA", c.dev.Name(), errors.ErrUnsupported)
	}
	port, err := c.dev.Port(c.port)
	if err != nil {
		return err
	}
	c.kind = fmt.Sprintf("%v on %v", c.service.Type, port.LinkLayer)
	if c.pd, err = c.dev.AllocPD(); err != nil {
		return err
	}
	if c.cq, err = c.dev.CreateCQ(uverbs.CQConfig{}); err != nil {
		return err
	}
	c.probe, err = c.pd.Register(make([]byte, probeSize), uverbs.LocalWrite|uverbs.RemoteRead)
	return err
}

func (c *card) link() (up bool, gbps float64) {
	port, err := c.dev.Port(c.port)
	return err == nil && (port.State == ib.PortActive || port.State == ib.PortActiveDefer), port.Gbps()
}

// queue is a QP and, where each request names its peer, that peer.
type queue struct {
	dev *uverbs.Device
	qp  *uverbs.QP
	to  uverbs.Destination
}

// queues is one end of a lane.
type queues []queue

func (e *Engine) createQueues(c *card, count, depth int) (q queues, err error) {
	config := uverbs.QPConfig{Type: c.service.Type, SendCQ: c.cq, Sends: depth, Recvs: 1, Port: c.port, PKey: e.config.PKey}
	for range count {
		if c.service.Datagram {
			// It does the job of RC's random PSN: a late packet misses a later QP of the same number.
			config.QKey = ib.QKey(randomID(e.host) & (1<<31 - 1))
		}
		qp, err := c.pd.CreateQP(config)
		if err != nil {
			q.close()
			return nil, err
		}
		q = append(q, queue{dev: c.dev, qp: qp})
	}
	return q, nil
}

func (q queues) endpoints() []uverbs.Endpoint {
	endpoints := make([]uverbs.Endpoint, len(q))
	for i := range q {
		endpoints[i] = q[i].qp.Endpoint()
	}
	return endpoints
}

func (q queues) join(c *card, peers []uverbs.Endpoint, path uverbs.ConnectConfig) (err error) {
	if len(peers) != len(q) {
		return errProtocol
	}
	for i := 0; i < len(q) && err == nil; i++ {
		if c.service.Datagram {
			q[i].to, err = q[i].qp.Destination(peers[i], path)
		} else {
			err = q[i].qp.Connect(peers[i], path)
		}
	}
	return err
}

// close may be called again, and by several goroutines. Once it has returned,
// these QPs touch no memory.
func (q queues) close() {
	for _, each := range q {
		if each.qp.Close() != nil {
			_ = each.dev.Close() // which cannot be refused; the rail opens it again
		}
		if each.to.AH != nil {
			_ = each.to.AH.Close() // at worst it stays until the device closes
		}
	}
}
