package umad

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// AgentConfig says what an [Agent] speaks.
type AgentConfig struct {
	Class   mad.Class
	Version uint8  // by default the class's usual one
	OUI     uint32 // needed if the class has one; the agent puts it in each MAD

	// Methods are the requests that [Agent.Receive] gets. A client has none.
	Methods []mad.Method
}

// Agent is one registration with the kernel, for one management class.
type Agent struct {
	port   *Port
	config AgentConfig
	file   host.File
	id     uint32

	// Whoever has put a token in reading owns buffer, and reads for everyone.
	reading chan struct{}
	buffer  []byte
	inbox   chan received

	mu      sync.Mutex
	lastTID uint32
	pending map[uint32]*Call
}

// inboxSize is how many requests a server holds while it waits for an answer
// to one of its own. Beyond that they are dropped, as a fabric may drop them.
const inboxSize = 1024

var headerSize = abi.Size[abi.MADHdr]()

// Register makes an agent. Only one agent on a port can serve a given method
// of a class; any number can be clients.
func (p *Port) Register(config AgentConfig) (*Agent, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.register(config)
}

func (p *Port) register(config AgentConfig) (*Agent, error) {
	request, err := config.request()
	if p.closed {
		err = fs.ErrClosed
	}
	if err != nil {
		return nil, fmt.Errorf("%v: register class %v: %w", p, config.Class, err)
	}
	n := p.qp1
	if config.Class.IsSubnet() {
		n = p.qp0
		if n.sysfs(p.host).text("link_layer") == "Ethernet" {
			return nil, p.errEthernet()
		}
	}
	file, err := p.open(n.name)
	if err != nil {
		return nil, err
	}
	if err := file.Ioctl(abi.MADRegisterAgent2, abi.Bytes(request)); err != nil {
		file.Close()
		return nil, p.explain(config.hint(fmt.Errorf("%v: register class %v: %w", n, config.Class, err), n))
	}
	a := &Agent{
		port: p, config: config, file: file, id: request.ID,
		reading: make(chan struct{}, 1), buffer: make([]byte, headerSize+mad.Size), pending: map[uint32]*Call{},
	}
	if len(config.Methods) > 0 {
		a.inbox = make(chan received, inboxSize)
	}
	p.agents = append(p.agents, a)
	return a, nil
}

func (c AgentConfig) request() (*abi.MADRegReq2, error) {
	switch {
	case c.Class == 0:
		return nil, errors.New("the configuration names no class")
	case c.Class.HasOUI() && (c.OUI == 0 || c.OUI >= 1<<24):
		return nil, errors.New("the class needs a 24-bit OUI")
	}
	r := &abi.MADRegReq2{QPN: uint32(c.Class.QPN()), MgmtClass: byte(c.Class), MgmtClassVersion: cmp.Or(c.Version, c.Class.Version()), OUI: c.OUI}
	if c.Class.HasRMPP() {
		r.RMPPVersion = 1
	}
	for _, method := range c.Methods {
		if method >= 128 {
			return nil, fmt.Errorf("%v is a response, which goes to whoever asked", method)
		}
		r.MethodMask[method/64] |= 1 << (method % 64)
	}
	return r, nil
}

// hint adds the likely cause to the kernel's refusal of a registration.
func (c AgentConfig) hint(err error, n node) error {
	switch {
	case errors.Is(err, syscall.EPROTONOSUPPORT) && c.Class.IsSubnet():
		return unsupported(err, "the port has no QP 0; give a multi-plane adapter its management device: rdma dev add smi0 type SMI parent "+n.device)
	case errors.Is(err, syscall.EPROTONOSUPPORT):
		return unsupported(err, "the port has no QP 1")
	case errors.Is(err, syscall.EINVAL) && len(c.Methods) > 0:
		return fmt.Errorf("%w (another agent may already serve one of %v)", err, c.Methods)
	}
	return err
}

// Close ends the registration. Calls that wait on it return an error that
// matches [fs.ErrClosed].
func (a *Agent) Close() error {
	a.port.mu.Lock()
	a.port.agents = slices.DeleteFunc(a.port.agents, func(other *Agent) bool { return other == a })
	a.port.mu.Unlock()
	if err := a.file.Close(); !errors.Is(err, fs.ErrClosed) {
		return err
	}
	return nil
}

// Send sends a MAD that expects no answer, such as a response. One longer than
// [mad.Size] goes by RMPP. The caller keeps m.
func (a *Agent) Send(to Address, m mad.Message) error {
	packet, err := a.packet(to, m, 0)
	if err == nil {
		_, err = a.file.Write(packet)
	}
	if err != nil {
		return a.describe(m, to, err)
	}
	return nil
}

// packet returns what to write to send m: a struct ib_user_mad_hdr, then the MAD.
func (a *Agent) packet(to Address, m mad.Message, timeout time.Duration) ([]byte, error) {
	switch err := m.Check(); {
	case err != nil:
		return nil, err
	case m.Class() != a.config.Class:
		return nil, fmt.Errorf("the agent is of class %v", a.config.Class)
	case len(m) > mad.Size && !m.Class().HasRMPP():
		return nil, fmt.Errorf("%d bytes do not fit one MAD, and the class has no RMPP", len(m))
	case len(m) > mad.Size && netip.AddrFrom16(to.GID).Is4In6():
		// Linux's rcv_has_same_gid looks for the sender of an ACK in an IPv6 header.
		return nil, fmt.Errorf("%d bytes need RMPP, which stalls over IPv4 in Linux; use an IPv6 GID: %w", len(m), errors.ErrUnsupported)
	}
	h := to.header(m.Class())
	h.ID, h.Retries = a.id, uint32(a.port.config.Tries-1)
	h.TimeoutMs = uint32((timeout + time.Millisecond - 1).Milliseconds())
	size := len(m)
	if !m.IsRMPP() {
		size = max(size, mad.Size)
	}
	packet := make([]byte, headerSize+size)
	copy(packet, abi.Bytes(&h))
	out := mad.Message(packet[headerSize:])
	copy(out, m)
	if size > mad.Size {
		out.SetRMPP()
	}
	if m.Class().HasOUI() {
		vendor := mad.VendorHeader{OUI: a.config.OUI}
		vendor.Encode(out[mad.ClassHeaderOffset:])
	}
	return packet, nil
}

func (a *Agent) describe(m mad.Message, to Address, err error) error {
	if to == (Address{}) { // a directed route, which m shows
		return a.port.explain(fmt.Errorf("%v: %w", m, err))
	}
	return a.port.explain(fmt.Errorf("%v to %v: %w", m, to, err))
}
