package pingpong

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// An InfiniBand virtual function is reached only by packets that carry its GID, and
// must put its peer's into its own. The stock exchange has no word for that. An end
// gives its GID or not, the client first, and whoever is given one uses it.

// giveGIDs puts the GID into this end's addresses.
func (e *end) giveGIDs() {
	for i, l := range e.lanes {
		e.result.Local[i].GID = l.qp.Endpoint().GID
	}
}

// peerGID returns the GID to send to, which is zero if packets need none.
func (e *end) peerGID(ctx context.Context, remote address) (ib.GID, error) {
	if !remote.GID.IsZero() || !e.port.NeedsGRH || remote.LID == 0 {
		return remote.GID, nil
	}
	needs := e.device + " is a virtual function and needs the peer's GID"
	if e.isClient() { // the server has ignored ours, so nothing that it sends would arrive
		return ib.GID{}, fmt.Errorf("%s; run the server with -g 0", needs)
	}
	gid, err := e.askSA(ctx, remote.LID)
	if err != nil {
		return gid, fmt.Errorf("%s; run the client with -g 0, since the subnet administrator cannot be asked: %w", needs, err)
	}
	return gid, nil
}

func (e *end) askSA(ctx context.Context, lid ib.LID) (ib.GID, error) {
	port, err := umad.Open(e.env.Host, umad.Config{Device: e.device, Port: e.port.Port})
	if err != nil {
		return ib.GID{}, err
	}
	defer port.Close()
	path, err := (&sa.Client{Port: port}).Path(ctx, mad.PathRecord{DLID: lid})
	return path.DGID, err
}
