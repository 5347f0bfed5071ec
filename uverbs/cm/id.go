package cm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const node = "/dev/infiniband/rdma_cm"

// anyUID is every id's tag. The kernel drops the events of an id whose tag is zero.
const anyUID = 1

// id is one rdma_cm identifier. Like a socket it has a file to itself, so its
// events need no sorting and closing the file destroys it.
type id struct {
	host      host.Host
	number    uint32
	listening bool

	mu       sync.Mutex
	file     host.File
	retired  []host.File // a listener's earlier files, which may own requests
	renewals int
	closed   bool
}

func openNode(h host.Host) (host.File, error) {
	file, err := h.Open(node)
	if errors.Is(err, fs.ErrNotExist) {
		if devices, _ := h.Devices(); len(devices) == 0 {
			return nil, fmt.Errorf("%w on this host", uverbs.ErrNoDevice)
		}
		return nil, fmt.Errorf("%w; load the rdma_ucm module, or give the container this node", err)
	}
	return file, err
}

func newID(h host.Host, config *Config) (*id, error) {
	if devices, _ := h.Devices(); len(devices) > 0 && !slices.ContainsFunc(devices, func(d host.Device) bool { return d.Driver != abi.DriverEfa }) {
		return nil, fmt.Errorf("%w: %s is an EFA, which has neither rdma_cm nor RC; use SRD, and trade endpoints over TCP", syscall.EOPNOTSUPP, devices[0].Name)
	}
	file, err := openNode(h)
	if err != nil {
		return nil, err
	}
	request, response := abi.CMCreateID{UID: anyUID, Ps: abi.CMPortSpaceTCP}, new(abi.CMCreateIDResp)
	if config.Type == uverbs.UD {
		request.Ps = abi.CMPortSpaceUDP
	}
	i := &id{host: h, file: file}
	err = ask(i, abi.CMCmdCreateID, &request, &request.Response, response)
	i.number = response.ID
	if err == nil && config.TOS != 0 {
		err = i.setOption(abi.CMOptionIDTOS, []byte{config.TOS})
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("create an rdma_cm ID: %w", err), file.Close())
	}
	return i, nil
}

// command returns a write: the header, then the request.
func command(code uint32, request []byte, responseSize int) []byte {
	return slices.Concat(abi.Bytes(&abi.CMCmdHdr{Cmd: code, In: uint16(len(request)), Out: uint16(responseSize)}), request)
}

// tell makes a call that has no response.
func tell[Request any](i *id, code uint32, request *Request) error {
	return i.write(command(code, abi.Bytes(request), 0), nil)
}

// ask makes a call whose request has a field for the address of its response.
func ask[Request, Response any](i *id, code uint32, request *Request, address *uint64, response *Response) error {
	out := abi.Bytes(response)
	*address = abi.Address(out)
	return i.write(command(code, abi.Bytes(request), len(out)), out)
}

func (i *id) write(command, lent []byte) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.closed {
		return net.ErrClosed
	}
	_, err := i.file.Write(command, lent)
	if errors.Is(err, syscall.EACCES) && i.renew() == nil {
		_, err = i.file.Write(command, lent)
	}
	return err
}

// renew moves the id to a new file. Linux refuses the old one for good once the
// process has changed its credentials, as a server does after it has bound.
func (i *id) renew() error {
	file, err := migrate(i.host, i.number, i.file)
	if err != nil {
		return err
	}
	old := i.file
	i.file = file
	i.renewals++
	if i.listening {
		i.retired = append(i.retired, old)
		return nil
	}
	return old.Close()
}

// migrate returns a new file that has taken an id, and its unread events, from whichever owner has it.
func migrate(h host.Host, number uint32, owners ...host.File) (host.File, error) {
	file, err := openNode(h)
	if err != nil {
		return nil, err
	}
	out := make([]byte, abi.Size[abi.CMMigrateResp]())
	for _, owner := range owners {
		request := abi.CMMigrateID{Response: abi.Address(out), ID: number, FD: uint32(owner.FD())}
		if _, err = file.Write(command(abi.CMCmdMigrateID, abi.Bytes(&request), len(out)), out); err == nil {
			return file, nil
		}
	}
	return nil, errors.Join(err, file.Close())
}

// adopt gives a request that a listener received a file of its own. If it
// cannot, it destroys the request, which refuses it.
func (i *id) adopt(number uint32) (*id, error) {
	i.mu.Lock()
	file, err := host.File(nil), net.ErrClosed
	if !i.closed {
		file, err = migrate(i.host, number, append([]host.File{i.file}, i.retired...)...)
	}
	i.mu.Unlock()
	if err != nil {
		request := abi.CMDestroyID{ID: number}
		_ = ask(i, abi.CMCmdDestroyID, &request, &request.Response, new(abi.CMDestroyIDResp)) // else it goes with the listener
		return nil, err
	}
	return &id{host: i.host, number: number, file: file}, nil
}

func (i *id) setOption(name uint32, value []byte) error {
	request := abi.CMSetOption{Optval: abi.Address(value), ID: i.number, Level: abi.CMOptionID, Optname: name, Optlen: uint32(len(value))}
	return i.write(command(abi.CMCmdSetOption, abi.Bytes(&request), 0), value)
}

type event struct{ abi.CMEventResp }

func (e *event) connData() []byte {
	return slices.Clone(e.Conn().PrivateData[:e.Conn().PrivateDataLen])
}
func (e *event) lookupData() []byte { return slices.Clone(e.UD().PrivateData[:e.UD().PrivateDataLen]) }

// next waits for an event. It skips the two that only inform.
func (i *id) next(ctx context.Context) (*event, error) {
	e := new(event)
	for {
		var request abi.CMGetEvent
		switch err := ask(i, abi.CMCmdGetEvent, &request, &request.Response, e); {
		case errors.Is(err, syscall.EAGAIN):
			if err := i.wait(ctx); err != nil {
				return nil, err
			}
		case err != nil:
			return nil, err
		case e.Event != abi.CMEventTimewaitExit && e.Event != abi.CMEventAddrChange:
			return e, nil
		}
	}
}

func (i *id) wait(ctx context.Context) error {
	file, renewals := i.current()
	err := file.Wait(ctx)
	_, now := i.current()
	switch {
	case !errors.Is(err, fs.ErrClosed):
		return err
	case now == renewals:
		return net.ErrClosed
	}
	return nil
}

func (i *id) current() (file host.File, renewals int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.file, i.renewals
}

// await returns the next event if it is one of those wanted, and else why the step failed.
func (i *id) await(ctx context.Context, step Step, wanted ...uint32) (*event, error) {
	e, err := i.next(ctx)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, &interruptedError{step, err}
	case err != nil:
		return nil, err
	case !slices.Contains(wanted, e.Event):
		return nil, e.failure(step)
	}
	return e, nil
}

// interruptedError is a context's error, with the step that it cut short.
type interruptedError struct {
	step Step
	err  error
}

func (e *interruptedError) Error() string { return fmt.Sprintf("no answer in %v: %v", e.step, e.err) }
func (e *interruptedError) Unwrap() error { return e.err }
func (e *interruptedError) Timeout() bool { return errors.Is(e.err, context.DeadlineExceeded) }

func (i *id) close() error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.closed {
		return nil
	}
	i.closed = true
	err := i.file.Close()
	for _, file := range i.retired {
		err = errors.Join(err, file.Close())
	}
	return err
}
