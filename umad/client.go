package umad

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// saGUID completes the GID at which the SA of every subnet answers (Linux's
// IB_SA_WELL_KNOWN_GUID).
const saGUID ib.GUID = 0x0200000000000002

// AskSA sends a request to the subnet administrator, and returns the answer as
// [Call.Wait] does. If the request fails because another subnet manager has
// taken over, AskSA asks that one. Package sa builds queries on it.
func (p *Port) AskSA(ctx context.Context, request mad.Message) (mad.Message, error) {
	if err := request.Check(); err != nil {
		return nil, err
	}
	ask := func(lid ib.LID) (mad.Message, error) {
		call, err := p.send(ctx, lid, request)
		if err != nil {
			return nil, err
		}
		return call.Wait(ctx)
	}
	before, err := p.Recent()
	if err != nil {
		return nil, err
	}
	answer, err := ask(before.SMLID)
	// A host whose manager has gone ignores the request, or its kernel refuses it.
	if errors.Is(err, ErrTimeout) || errors.Is(err, mad.StatusUnsupportedAttribute) {
		if now, failed := p.origin(0); failed == nil && now.SMLID != before.SMLID {
			return ask(now.SMLID)
		}
	}
	return answer, err
}

// send starts a request through the agent that the port keeps for its class. One
// that goes by LID takes the default partition and the subnet manager's SL, as
// in Linux's update_sm_ah.
//
// A virtual function must put a GRH on every packet. Sysfs does not say so, but
// the kernel refuses any other address with EINVAL (rdma_check_ah_attr), so the
// port learns it from the first request.
func (p *Port) send(ctx context.Context, lid ib.LID, request mad.Message) (call *Call, err error) {
	var (
		class = request.Class()
		from  origin
	)
	if class != mad.ClassDirected {
		if from, err = p.origin(statusLifetime); err != nil {
			return nil, err
		}
	}
	agent, err := p.client(class)
	if err != nil {
		return nil, err
	}
	to := Address{LID: lid, SL: from.SMSL, PKeyIndex: from.pkeyIndex}
	if class.IsSubnet() || !p.needsGRH.Load() {
		if call, err = agent.Start(to, request); !errors.Is(err, syscall.EINVAL) {
			return call, err
		}
	}
	if class.IsSubnet() {
		return nil, unsupported(err, "a virtual function cannot send subnet management packets; use the physical function, or ask the SA")
	}
	if class == mad.ClassSA {
		to.GID = ib.MakeGID(from.GID.Prefix(), saGUID)
	} else if to.GID, err = p.gidOf(ctx, from.GID, lid); err != nil {
		return nil, err
	}
	if call, err = agent.Start(to, request); err == nil {
		p.needsGRH.Store(true)
	}
	return call, err
}

func (p *Port) client(class mad.Class) (agent *Agent, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clients[class] == nil {
		p.clients[class], err = p.register(AgentConfig{Class: class})
	}
	return p.clients[class], err
}

// gidOf asks the SA for the GID of a LID's owner, and remembers it until a
// request to that LID goes unanswered.
func (p *Port) gidOf(ctx context.Context, local ib.GID, lid ib.LID) (ib.GID, error) {
	p.mu.Lock()
	gid, known := p.gids[lid]
	p.mu.Unlock()
	if known {
		return gid, nil
	}
	path := mad.PathRecord{SGID: local, DLID: lid, Reversible: true, NumPaths: 1}
	request := mad.New(mad.ClassSA, mad.Get, &path, 0)
	header := mad.SAHeader{ComponentMask: path.Layout().Nonzero(request.Data())}
	header.Encode(request[mad.ClassHeaderOffset:])
	answer, err := p.AskSA(ctx, request)
	if err == nil {
		err = path.Decode(answer.Data())
	}
	if err != nil {
		return ib.GID{}, fmt.Errorf("find the GID of LID %d: %w", lid, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.gids[lid] = path.DGID
	return path.DGID, nil
}
