package umad

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// The kernel reports a request that got no answer, but not one that it failed
// to send. A call gives up this long after the kernel should have.
const kernelGrace = time.Minute

// maxRedirections ends the journey if two agents point at each other.
const maxRedirections = 3

// Call is a request in flight.
type Call struct {
	agent   *Agent
	to      Address
	request mad.Message
	done    chan received // gets one value
}

type received struct {
	message mad.Message
	from    Address
	err     error
}

// Do sends a request and waits for its answer; see [Call.Wait].
func (a *Agent) Do(ctx context.Context, to Address, request mad.Message) (mad.Message, error) {
	call, err := a.Start(to, request)
	if err != nil {
		return nil, err
	}
	return call.Wait(ctx)
}

// Start sends a request under a new transaction ID. The caller keeps request,
// and must call [Call.Wait] once.
func (a *Agent) Start(to Address, request mad.Message) (*Call, error) {
	packet, err := a.packet(to, request, a.port.config.Timeout)
	if err == nil && request.Method().IsResponse() {
		err = errors.New("a response gets no answer; use Send")
	}
	if err != nil {
		return nil, a.describe(request, to, err)
	}
	call := &Call{agent: a, to: to, request: packet[headerSize:], done: make(chan received, 1)}
	a.mu.Lock()
	a.lastTID++
	call.request.SetTID(uint64(a.lastTID))
	a.pending[a.lastTID] = call
	a.mu.Unlock()
	if _, err := a.file.Write(packet); err != nil {
		a.take(call.request.TID())
		return nil, a.describe(request, to, err)
	}
	return call, nil
}

// take removes and returns the pending call with that ID, or nil. The kernel
// owns the upper half of the ID (ib_umad_write).
func (a *Agent) take(tid uint64) *Call {
	a.mu.Lock()
	defer a.mu.Unlock()
	call := a.pending[uint32(tid)]
	delete(a.pending, uint32(tid))
	return call
}

// Wait returns the answer, after following any redirection. If its status is not
// zero, it comes with an error that matches that [mad.Status]. With no answer
// the error matches [ErrTimeout].
func (c *Call) Wait(ctx context.Context) (mad.Message, error) {
	answer, err := c.wait(ctx)
	for range maxRedirections {
		// The answer says where to ask instead (IBA vol. 1, 13.5.2; libibmad's redirect_port).
		var there mad.ClassPortInfo
		if !errors.Is(err, mad.StatusRedirect) || there.Decode(answer.Data()) != nil || there.RedirectLID == 0 {
			break
		}
		to := c.to
		to.LID, to.QPN, to.SL, to.GID = there.RedirectLID, there.RedirectQP, there.RedirectSL, cmp.Or(there.RedirectGID, to.GID)
		if c, err = c.agent.Start(to, c.request); err != nil {
			return nil, err
		}
		answer, err = c.wait(ctx)
	}
	return answer, err
}

func (c *Call) wait(ctx context.Context) (mad.Message, error) {
	port := c.agent.port
	r := c.agent.await(ctx, c.done, port.config.Timeout*time.Duration(port.config.Tries)+kernelGrace)
	if r.err != nil {
		c.agent.take(c.request.TID())
		port.mu.Lock()
		delete(port.gids, c.to.LID) // the LID may have a new owner
		port.mu.Unlock()
	} else {
		r.err = c.check(r.message)
	}
	if r.err != nil {
		return nil, c.agent.describe(c.request, c.to, r.err)
	}
	if status := r.message.Status(); status != mad.StatusOK {
		return r.message, c.agent.describe(c.request, c.to, explained{"status " + status.Explain(r.message.Class()), status})
	}
	return r.message, nil
}

func (c *Call) check(answer mad.Message) error {
	if err := answer.Check(); err != nil {
		return fmt.Errorf("malformed answer: %w", err)
	}
	if answer.Class() != c.request.Class() || answer.AttributeID() != c.request.AttributeID() && answer.Status() == mad.StatusOK {
		return fmt.Errorf("malformed answer: it is %v", answer)
	}
	return nil
}

// Receive returns the next request for one of the agent's methods, whole if it
// came by RMPP. To answer it, see [mad.Message.Answer] and [Agent.Send].
func (a *Agent) Receive(ctx context.Context) (mad.Message, Address, error) {
	if a.inbox == nil {
		return nil, Address{}, fmt.Errorf("%v: receive: the agent was registered with no methods", a.port)
	}
	r := a.await(ctx, a.inbox, 0)
	if r.err != nil {
		return nil, Address{}, a.port.explain(fmt.Errorf("%v: receive: %w", a.port, r.err))
	}
	return r.message, r.from, nil
}

// await returns a value from wanted. Meanwhile it reads the device, unless
// another goroutine does. A patience of zero is endless.
func (a *Agent) await(ctx context.Context, wanted <-chan received, patience time.Duration) received {
	select {
	case r := <-wanted:
		return r
	default:
	}
	if r, arrived := a.poll(wanted); arrived {
		return r
	}
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, patience, ErrTimeout)
		defer cancel()
	}
	select {
	case r := <-wanted:
		return r
	case <-ctx.Done():
		return received{err: context.Cause(ctx)}
	case a.reading <- struct{}{}:
		defer func() { <-a.reading }()
	}
	for ctx.Err() == nil {
		select {
		case r := <-wanted:
			return r
		default:
		}
		err := a.readOne()
		if errors.Is(err, syscall.EAGAIN) {
			err = a.file.Wait(ctx)
		}
		if err != nil && ctx.Err() == nil {
			return received{err: err}
		}
	}
	return received{err: context.Cause(ctx)}
}

// poll reads the next message if nobody else is reading, and reports whether it was
// the wanted one. In a batch it usually is, which spares await its timer.
func (a *Agent) poll(wanted <-chan received) (r received, arrived bool) {
	select {
	case a.reading <- struct{}{}:
		err := a.readOne()
		<-a.reading
		if err != nil && !errors.Is(err, syscall.EAGAIN) {
			return received{err: err}, true
		}
	default:
	}
	select {
	case r = <-wanted:
		return r, true
	default:
		return r, false
	}
}

// readOne hands one message from the kernel to whoever it is for.
func (a *Agent) readOne() error {
	packet := a.buffer
	n, err := a.file.Read(packet)
	if errors.Is(err, syscall.ENOSPC) { // an RMPP message; the header has its length
		packet = make([]byte, abi.Decode[abi.MADHdr](packet).Length)
		n, err = a.file.Read(packet)
	}
	if err != nil || n < headerSize+mad.HeaderSize {
		return err
	}
	h, m := abi.Decode[abi.MADHdr](packet), mad.Message(slices.Clone(packet[headerSize:n]))
	r := received{message: m, from: addressOf(&h)}
	if h.Status != 0 {
		r = received{err: a.failure(abi.Errno(h.Status))}
	}
	if r.err != nil || m.Method().IsResponse() {
		if call := a.take(m.TID()); call != nil {
			call.done <- r
		}
	} else if m.Check() == nil {
		select {
		case a.inbox <- r:
		default:
		}
	}
	return nil
}

func (a *Agent) failure(errno syscall.Errno) error {
	if errno != syscall.ETIMEDOUT {
		return errno
	}
	return explained{fmt.Sprintf("no answer (%d × %v)", a.port.config.Tries, a.port.config.Timeout), ErrTimeout}
}
