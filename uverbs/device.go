package uverbs

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// Device is an open RDMA device.
type Device struct {
	object
	host     host.Host
	info     DeviceInfo
	attrs    DeviceAttrs
	conn     *command.Conn
	hooks    host.Hooks
	provider provider.Context // nil if the device only answers queries
	offer    provider.Offer
	events   eventQueue
	known    portCache
	closeErr error

	closed   atomic.Bool
	lastTag  atomic.Uint64
	nextIOVA atomic.Uint64
	psns     atomic.Uint64 // state of the generator of starting PSNs

	mu      sync.Mutex
	changed sync.Cond // an object's calls or closing have ended
	counts  [kindDevice + 1]int
	tagged  map[command.Tag]resource
	channel *Channel // of the CQs that name none
}

// openDevices keeps whatever is dropped without Close valid: the collector must
// not reuse memory that an adapter can still write.
var openDevices sync.Map

func open(h host.Host, device host.Device, info DeviceInfo) (*Device, error) {
	d := &Device{host: h, info: info, tagged: map[command.Tag]resource{}}
	d.object = object{dev: d, self: d, kind: kindDevice}
	d.changed.L = &d.mu
	seed := h.Seed()
	d.psns.Store(seed)
	d.nextIOVA.Store(seed >> 44 << 32) // so that an address of one device means nothing on another

	file, err := openNode(h, device)
	if err != nil {
		return nil, d.fail("open", err)
	}
	d.conn, d.hooks = &command.Conn{File: file, Driver: device.Driver, PageSize: h.PageSize()}, file.Hooks()
	if err := d.start(device); err != nil {
		failure := &Error{Object: d.label(), Op: "open", Err: err, Cause: info.Err}
		return nil, errors.Join(failure, d.closeFiles())
	}
	d.events.start(d)
	if !d.hooks.KeepsMemory {
		openDevices.Store(d, nil)
	}
	return d, nil
}

func (d *Device) start(device host.Device) error {
	vectors, err := d.createContext(device)
	if err != nil {
		return err
	}
	response, err := d.conn.QueryDevice(command.Private{})
	if err != nil {
		return err
	}
	d.attrs = deviceAttrs(&response, vectors)
	return d.conn.OpenEvents()
}

func (d *Device) createContext(device host.Device) (vectors int, err error) {
	driver, err := providerFor(d.host, device)
	if err != nil { // d.info.Err says so, and the device can still answer queries
		return d.conn.GetContext(command.Private{Out: make([]byte, 256)})
	}
	if d.provider, vectors, err = driver.Open(d.conn); err == nil {
		d.offer = d.provider.Offer()
	}
	return vectors, err
}

// Name returns the device's name, such as mlx5_0.
func (d *Device) Name() string { return d.info.Name }

// Info returns the device as the host lists it.
func (d *Device) Info() DeviceInfo { return d.info }

// Host returns the host that the device is in.
func (d *Device) Host() host.Host { return d.host }

// Attrs returns the device's identity and limits.
func (d *Device) Attrs() DeviceAttrs { return d.attrs }

// Close closes the device and all that was made from it.
func (d *Device) Close() error { return d.close() }

func (d *Device) shut() { d.closed.Store(true) }

// destroy cannot be refused: a file is closed even if closing it fails.
func (d *Device) destroy() error {
	d.closeErr = d.closeFiles()
	return nil
}

func (d *Device) closeFiles() (err error) {
	if d.provider != nil {
		err = d.provider.Close()
	}
	if d.conn.Events != nil {
		err = errors.Join(err, d.conn.Events.Close())
	}
	return errors.Join(err, d.conn.File.Close())
}

func (d *Device) release() error {
	<-d.events.ended
	openDevices.Delete(d)
	return d.closeErr
}
