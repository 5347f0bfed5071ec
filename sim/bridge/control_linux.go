//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

// serveControl answers the programs' requests, until the run has ended.
func (k *cluster) serveControl(ended <-chan struct{}) {
	var requests sync.WaitGroup
	defer requests.Wait()
	requests.Go(func() {
		<-ended
		_ = k.control.Close()
	})
	for {
		conn, err := k.control.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, until a request ends
			time.Sleep(sweepInterval)
		default:
			requests.Go(func() { k.serveRequest(channel{conn}) })
		}
	}
}

func (k *cluster) serveRequest(client channel) {
	defer client.Close()
	var r request
	fds, err := client.receive(&r)
	closeAll(fds)
	switch {
	case err != nil:
	case r.IsFault:
		client.answer(0, k.injectFault(r.Text))
	default:
		client.answer(k.place(client, r.Text))
	}
}

// injectFault returns when the hosts' network and sysfs show the fault.
func (k *cluster) injectFault(text string) error {
	if k.Fault == nil {
		return errors.New("this run takes no faults from its programs")
	}
	if err := k.Fault(text); err != nil {
		return err
	}
	return errors.Join(k.updateLinks(), k.server.refresh())
}

// place hands a client to the keeper, which runs its job on a host. It returns the host's rank.
func (k *cluster) place(client channel, name string) (rank int, err error) {
	h := k.find(name)
	if h == nil {
		return 0, fmt.Errorf("the run has no host %q; its hosts are 0 (%s) to %d (%s)", name, k.hosts[0].Name(), len(k.hosts)-1, k.hosts[len(k.hosts)-1].Name())
	}
	booted, err := h.boot()
	if err != nil {
		return 0, fmt.Errorf("boot %s: %w", h.Name(), err)
	}
	raw, err := client.SyscallConn()
	if err != nil {
		return 0, err
	}
	var listener []int
	failure := raw.Control(func(fd uintptr) { listener, err = k.child.order(order{Task: taskJob, Rank: h.rank}, int(fd)) })
	if err := errors.Join(failure, err); err != nil {
		return 0, err
	}
	k.server.addListener(listener[0], booted)
	return h.rank, nil
}
