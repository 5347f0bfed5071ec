package sa

import (
	"cmp"
	"context"
	"errors"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Path returns one reversible path to the DLID or DGID of the example. It
// starts at the local port, unless the example has a source. Other fields, such
// as PKey or ServiceID, narrow the choice.
func (c *Client) Path(ctx context.Context, example mad.PathRecord, also ...string) (mad.PathRecord, error) {
	if example.DLID == 0 && example.DGID.IsZero() {
		return mad.PathRecord{}, errors.New("a path query needs a DLID or a DGID")
	}
	if example.SLID == 0 && example.SGID.IsZero() {
		local, err := c.Port.Recent()
		if err != nil {
			return mad.PathRecord{}, err
		}
		example.SGID = local.GID
	}
	example.Reversible, example.NumPaths = true, 1
	return Get(ctx, c, example, also...)
}

// Join adds the local port to the multicast group with the example's MGID, as
// a full member unless JoinState says otherwise, and returns the group. With a
// QKey and a PKey it creates the group if there is none.
func (c *Client) Join(ctx context.Context, group mad.MCMemberRecord) (mad.MCMemberRecord, error) {
	group, err := c.member(group)
	if err != nil {
		return mad.MCMemberRecord{}, err
	}
	var also []string
	if group.QKey != 0 && group.PKey != 0 {
		also = []string{"SL", "FlowLabel", "TrafficClass"} // creation needs them, even if zero
	}
	return one(ctx, c, mad.Set, group, also...)
}

// Leave ends a membership that [Client.Join] returned.
func (c *Client) Leave(ctx context.Context, group mad.MCMemberRecord) error {
	group, err := c.member(mad.MCMemberRecord{MGID: group.MGID, PortGID: group.PortGID, JoinState: group.JoinState})
	if err == nil {
		_, err = c.Query(ctx, mad.Delete, &group)
	}
	return err
}

func (c *Client) member(group mad.MCMemberRecord) (mad.MCMemberRecord, error) {
	local, err := c.Port.Recent()
	group.PortGID, group.JoinState = cmp.Or(group.PortGID, local.GID), cmp.Or(group.JoinState, mad.FullMember)
	return group, err
}
