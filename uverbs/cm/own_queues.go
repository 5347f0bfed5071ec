package cm

import (
	"errors"
	"reflect"
	"runtime"
	"sync"
	"weak"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// queues are what a connection makes for a caller who brings no QP.
type queues struct {
	device  *sharedDevice
	pd      *uverbs.PD      // one to a connection, so that no peer's key reaches another's memory
	channel *uverbs.Channel // likewise, so that no connection's waiter reads events for another
	cq      *uverbs.CQ
	qp      *uverbs.QP
}

func newQueues(h host.Host, device string, config uverbs.QPConfig) (*queues, error) {
	shared, err := shareDevice(h, device)
	if err != nil {
		return nil, err
	}
	q := &queues{device: shared}
	if q.pd, err = shared.AllocPD(); err == nil {
		q.channel, err = shared.CreateChannel()
	}
	if err == nil {
		// A queue may round up to nearly twice its size, and one more entry would double the CQ's ring.
		q.cq, err = shared.CreateCQ(uverbs.CQConfig{Channel: q.channel, Depth: 2*(config.Sends+config.Recvs) - 1})
	}
	if err == nil {
		config.SendCQ, config.Manual = q.cq, true
		q.qp, err = q.pd.CreateQP(config)
	}
	if err != nil {
		return nil, errors.Join(err, q.close())
	}
	return q, nil
}

func (q *queues) close() (err error) {
	if q == nil {
		return nil
	}
	if q.channel != nil {
		err = q.channel.Close()
	}
	if q.pd != nil {
		err = errors.Join(err, q.pd.Close())
	}
	return errors.Join(err, q.device.release())
}

// sharedDevice is open while any connection of its host uses it. A context for
// each would cost three descriptors and a doorbell page.
type sharedDevice struct {
	*uverbs.Device
	key   deviceKey
	users int
}

type deviceKey struct {
	host host.Host
	name string
}

// The pointers are weak, so that a connection that was never closed does not
// keep its simulated fabric in memory.
var (
	sharing       sync.Mutex
	sharedDevices = map[deviceKey]weak.Pointer[sharedDevice]{}
)

// hostKey returns a host as a map can hold it. One that cannot be compared shares nothing.
func hostKey(h host.Host) host.Host {
	if reflect.ValueOf(h).Comparable() {
		return h
	}
	return &struct{ host.Host }{h}
}

func shareDevice(h host.Host, name string) (*sharedDevice, error) {
	key := deviceKey{hostKey(h), name}
	sharing.Lock()
	defer sharing.Unlock()
	d := sharedDevices[key].Value()
	if d != nil {
		if _, err := d.Port(1); err != nil { // it was removed, and this is its successor
			d = nil
		}
	}
	if d == nil {
		device, err := uverbs.Open(h, name)
		if err != nil {
			return nil, err
		}
		d = &sharedDevice{Device: device, key: key}
		sharedDevices[key] = weak.Make(d)
		runtime.AddCleanup(d, forgetDevice, key)
	}
	d.users++
	return d, nil
}

func forgetDevice(key deviceKey) {
	sharing.Lock()
	defer sharing.Unlock()
	if sharedDevices[key].Value() == nil {
		delete(sharedDevices, key)
	}
}

func (d *sharedDevice) release() error {
	sharing.Lock()
	d.users--
	last := d.users == 0
	if last && sharedDevices[d.key].Value() == d {
		delete(sharedDevices, d.key)
	}
	sharing.Unlock()
	if !last {
		return nil
	}
	return d.Close()
}
