package uverbs

import (
	"fmt"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// AH is an address handle: a path that UD QPs of its PD can send along.
type AH struct {
	usableBy atomic.Uint64 // its PD's id; zero once closed
	path     provider.AH

	object
	address Address
}

// Destination is where a datagram goes.
type Destination struct {
	AH   *AH
	QPN  ib.QPN
	QKey ib.QKey
}

// CreateAH creates an address handle. [QP.Destination] makes one from an [Endpoint].
func (pd *PD) CreateAH(address Address) (*AH, error) {
	d, ah := pd.dev, &AH{}
	return created(ah, d.create("create an AH", &ah.object, kindAH, ah, func() error {
		r, err := d.resolve(address)
		if err != nil {
			return err
		}
		ah.address = r.Address
		ah.path, err = d.provider.CreateAH(provider.AHRequest{PD: pd.handle, Attr: r.ahAttr(), Ethernet: r.ethernet, GIDType: r.source.Type})
		if cause := r.cause(err); cause != nil {
			return fmt.Errorf("%w (%w)", err, cause)
		}
		ah.usableBy.Store(pd.id)
		return err
	}, &pd.object))
}

// Address returns the path.
func (ah *AH) Address() Address { return ah.address }

// Close frees the handle. Datagrams that use it must have completed.
func (ah *AH) Close() error { return ah.close() }

func (ah *AH) shut()          { ah.usableBy.Store(0) }
func (ah *AH) release() error { return nil }

func (ah *AH) destroy() error {
	if ah.path.Handle == nil {
		return nil
	}
	return ah.dev.conn.DestroyAH(*ah.path.Handle)
}
