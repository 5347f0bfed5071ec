package efacard

import (
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// PD is a protection domain.
type PD struct {
	Number uint32
	card   *Card
	ahs    map[ib.GID]*AH
}

// AllocPD makes a protection domain.
func (c *Card) AllocPD() (pd *PD, err error) {
	pd = &PD{card: c, ahs: map[ib.GID]*AH{}}
	pd.Number, err = c.pds.add(pd)
	return pd, err
}

// Destroy frees the domain.
func (pd *PD) Destroy() { pd.card.pds.remove(pd.Number) }

// AH is a domain's handle for one address. Those who ask for it again share it.
type AH struct {
	Number   uint32
	pd       *PD
	peer     *peer
	users    int
	requests list[request]
}

// CreateAH returns the handle for a GID. Whether any card has that GID shows
// only when a request goes there.
func (pd *PD) CreateAH(gid ib.GID) (ah *AH, err error) {
	if gid.Prefix() != ib.DefaultPrefix {
		return nil, ErrInvalid
	}
	if ah = pd.ahs[gid]; ah == nil {
		ah = &AH{pd: pd}
		if ah.Number, err = pd.card.ahs.add(ah); err != nil {
			return nil, err
		}
		ah.peer, pd.ahs[gid] = pd.card.holdPeer(gid), ah
	}
	ah.users++
	return ah, nil
}

// Destroy ends one use of the handle. The last flushes its requests.
func (ah *AH) Destroy() {
	if ah.users--; ah.users > 0 {
		return
	}
	for r := range ah.requests.all {
		r.qp.reportClosedAH(r)
		r.finish(efaio.StatusFlushed)
	}
	delete(ah.pd.ahs, ah.peer.gid)
	ah.pd.card.ahs.remove(ah.Number)
	ah.peer.pump()
	ah.peer.release()
}
