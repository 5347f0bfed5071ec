//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hostnet"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
)

// cluster is the hosts of one run and its login node. A host is booted when a
// program first asks for it, so a large fabric costs only what is used.
type cluster struct {
	Config
	fabric *fabric.Fabric
	hosts  []*clusterHost // by rank
	login  *machine.Machine

	child   *child
	server  *server
	control *net.UnixListener

	linking sync.Mutex // guards each host's links; taken before the other locks
}

type clusterHost struct {
	*sim.Host
	rank       int
	interfaces []machine.Interface
	before     fabric.Traffic // when the run began

	boot  func() (*system, error) // once
	links *hostnet.State          // as the keeper has them; nil until it is booted
}

func newCluster(config Config) (*cluster, error) {
	if err := machine.Check(config.Hosts); err != nil {
		return nil, err
	}
	login, err := machine.Join(config.Visible)
	if err != nil {
		return nil, err
	}
	if login.Clock.Virtual() {
		return nil, errors.New("a program runs in real time, and this fabric was made in a synctest bubble")
	}
	k := &cluster{Config: config, fabric: login.Fabric(), login: login}
	if machine.Of(config.Hosts[0]).Fabric() != k.fabric {
		return nil, errors.New("the hosts belong to different fabrics")
	}
	login.Clock.Lock()
	defer login.Clock.Unlock()
	login.AttachLoopback()
	seen := map[*machine.Machine]bool{}
	for _, h := range config.Hosts {
		own := machine.Of(h)
		if seen[own] { // by another of its adapters
			continue
		}
		seen[own] = true
		added := &clusterHost{Host: h, rank: len(k.hosts), interfaces: own.Interfaces()}
		added.before = added.traffic()
		added.boot = sync.OnceValues(func() (*system, error) { return k.bootHost(added) })
		k.hosts = append(k.hosts, added)
	}
	return k, nil
}

func (k *cluster) names() (names []string) {
	for _, h := range k.hosts {
		names = append(names, h.Name())
	}
	return names
}

// loginName is no host's name, or MPI would start that host's ranks on the login node.
func (k *cluster) loginName() string {
	name := "login"
	for k.find(name) != nil {
		name += "0"
	}
	return name
}

// find returns the host with that name, address or rank, or nil.
func (k *cluster) find(text string) *clusterHost {
	text = strings.TrimSpace(text)
	if rank, err := strconv.Atoi(text); err == nil && rank >= 0 && rank < len(k.hosts) {
		return k.hosts[rank]
	}
	address, _ := netip.ParseAddr(text)
	for _, h := range k.hosts {
		if strings.EqualFold(h.Name(), text) || slices.ContainsFunc(h.addresses(), func(p netip.Prefix) bool { return p.Addr() == address }) {
			return h
		}
	}
	return nil
}

func (h *clusterHost) addresses() (all []netip.Prefix) {
	for _, i := range h.interfaces {
		all = append(all, i.Addresses...)
	}
	return all
}

// start boots the login node, and has the child become the program there.
func (k *cluster) start(c *child) (err error) {
	k.child = c
	if k.server, err = newServer(k.login.Clock, c, k.Config); err != nil {
		return err
	}
	if err := k.writeFiles(); err != nil {
		return fmt.Errorf("write the files in %s: %w", runDir, err)
	}
	if k.control, err = net.ListenUnix("unix", &net.UnixAddr{Name: k.runFile(controlSocket)}); err != nil {
		return err
	}
	p := plan{ShareNetwork: k.ShareNetwork}
	for _, h := range k.hosts {
		p.Addresses = append(p.Addresses, h.addresses()...)
	}
	if _, err := c.order(p); err != nil {
		return err
	}
	if k.ShareNetwork {
		if k.server.sharing, err = k.newSharing(); err != nil {
			return err
		}
	}
	fds, err := c.order(order{Task: taskBoot, Rank: loginRank, Name: k.loginName()})
	if err != nil {
		return err
	}
	defer closeAll(fds[2:])
	login, err := k.server.addSystem(k.login, loginRank, fds[0], fds[1])
	if err != nil {
		return err
	}
	next := start{ShareNetwork: k.ShareNetwork}
	if k.Each {
		next.Each = k.names()
	}
	listener, err := c.execute(next, fds[2:])
	if err == nil {
		k.server.addListener(listener, login)
	}
	return err
}

func (k *cluster) bootHost(h *clusterHost) (*system, error) {
	m, err := machine.Join([]*sim.Host{h.Adapters()[0]})
	if err != nil {
		return nil, err
	}
	o := order{Task: taskBoot, Rank: h.rank, Name: h.Name()}
	for _, i := range h.interfaces {
		o.Interfaces = append(o.Interfaces, i.Interface)
	}
	fds, err := k.child.order(o)
	if err != nil {
		return nil, err
	}
	booted, err := k.server.addSystem(m, h.rank, fds[0], fds[1])
	if err != nil {
		return nil, err
	}
	k.linking.Lock()
	h.links = &hostnet.State{}
	k.linking.Unlock()
	return booted, k.updateLinks()
}

// traffic needs the fabric's lock.
func (h *clusterHost) traffic() (sum fabric.Traffic) {
	for _, i := range h.interfaces {
		sum.Sent += i.Port.Traffic.Sent
		sum.Received += i.Port.Traffic.Received
	}
	return sum
}

func (k *cluster) reportTraffic() {
	for _, h := range k.hosts {
		k.fabric.Clock.Lock()
		now := h.traffic()
		k.fabric.Clock.Unlock()
		if k.Traffic != nil && now != h.before {
			k.Traffic(h.Host, now.Sent-h.before.Sent, now.Received-h.before.Received)
		}
	}
}

func (k *cluster) close() {
	if k.control != nil {
		_ = k.control.Close()
	}
	if k.server != nil {
		k.server.close()
	}
}
