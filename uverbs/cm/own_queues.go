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
	q := new(queues)
	err := q.openChannel(h, device)
	if err == nil {
		q.pd, err = q.device.AllocPD()
	}
	if err == nil {
		// A queue may round up to nearly twice its size, and one more entry would double the CQ's ring.
		q.cq, err = q.device.CreateCQ(uverbs.CQConfig{Channel: q.channel, Depth: 2*(config.Sends+config.Recvs) - 1})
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
	if q == nil || q.device == nil {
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

// openChannel takes a share of the device, and creates the channel. That needs no
// firmware command, and shows whether the device is still there.
func (q *queues) openChannel(h host.Host, name string) (err error) {
	key := deviceKey{hostKey(h), name}
	sharing.Lock()
	defer sharing.Unlock()
	d := sharedDevices[key].Value()
	if d != nil {
		q.channel, err = d.CreateChannel()
	}
	if d == nil || errors.Is(err, uverbs.ErrDeviceFailed) || errors.Is(err, uverbs.ErrClosed) { // a successor may have the name
		var device *uverbs.Device
		if device, err = uverbs.Open(h, name); err != nil {
			return err
		}
		d = &sharedDevice{Device: device, key: key}
		sharedDevices[key] = weak.Make(d)
		runtime.AddCleanup(d, forgetDevice, key)
		q.channel, err = d.CreateChannel()
	}
	q.device = d
	d.users++
	return err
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
