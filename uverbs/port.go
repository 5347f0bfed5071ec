package uverbs

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// PortAttrs are the state and limits of a port, as in struct ibv_port_attr.
type PortAttrs struct {
	Port                           ib.Port
	State                          ib.PortState
	Phys                           ib.PhysState
	LinkLayer                      ib.LinkLayer
	Width                          ib.Width
	Speed                          ib.Speed
	ActiveMTU, MaxMTU              ib.MTU
	MaxMessage                     int64 // bytes
	LID, SMLID                     ib.LID
	LMC                            uint8
	SMSL                           ib.SL
	SubnetTimeout                  ib.Timeout
	InitTypeReply                  uint8
	VLCap                          uint8 // PortInfo's code: 1, 2, 4, 8 or 15 data VLs for 1 to 5
	GIDs, PKeys                    int   // the tables' lengths
	PKeyViolations, QKeyViolations uint32
	Capabilities                   uint32 // enum ibv_port_cap_flags
	Capabilities2                  uint16
	NeedsGRH                       bool // every packet must carry a GID
}

// Gbps returns the rate by which the link is sold.
func (p PortAttrs) Gbps() float64 { return float64(p.Width.Lanes()) * p.Speed.Gbps() }

// Port queries a port. They count from 1; 0 means the first active port, or else port 1.
func (d *Device) Port(port ib.Port) (attrs PortAttrs, err error) {
	err = d.do(fmt.Sprintf("query port %d", port), func() error {
		attrs, err = d.queryPort(port)
		return err
	})
	return attrs, err
}

func (d *Device) queryPort(port ib.Port) (PortAttrs, error) {
	if port == 0 {
		for p := 1; p <= d.attrs.Ports && d.attrs.Ports > 1; p++ {
			if attrs, err := d.queryPort(ib.Port(p)); err == nil && attrs.State == ib.PortActive {
				return attrs, nil
			}
		}
		port = 1
	}
	if int(port) > d.attrs.Ports {
		return PortAttrs{}, fmt.Errorf("%w: there is no port %d; the device has %d", syscall.EINVAL, port, d.attrs.Ports)
	}
	ex, err := d.conn.QueryPort(port)
	if err != nil {
		return PortAttrs{}, err
	}
	r := &ex.LegacyResp
	attrs := PortAttrs{
		Port: port, State: ib.PortState(r.State), Phys: ib.PhysState(r.PhysState), LinkLayer: ib.LinkLayer(r.LinkLayer),
		Width: ib.Width(r.ActiveWidth), Speed: ib.Speed(r.ActiveSpeed),
		ActiveMTU: ib.MTU(r.ActiveMTU), MaxMTU: ib.MTU(r.MaxMTU), MaxMessage: int64(r.MaxMsgSz),
		LID: ib.LID(r.LID), SMLID: ib.LID(r.SMLID), LMC: r.LMC, SMSL: ib.SL(r.SMSL),
		SubnetTimeout: ib.Timeout(r.SubnetTimeout), InitTypeReply: r.InitTypeReply, VLCap: r.MaxVLNum,
		GIDs: int(r.GIDTblLen), PKeys: int(r.PKeyTblLen), PKeyViolations: r.BadPKeyCntr, QKeyViolations: r.QKeyViolCntr,
		Capabilities: r.PortCapFlags, Capabilities2: ex.PortCapFlags2,
	}
	attrs.NeedsGRH = r.Flags&abi.QPFGRHRequired != 0 || attrs.LinkLayer != ib.InfiniBand
	// Since Linux 6.7 these reserved bytes are active_speed_ex, which has room for XDR.
	if speed := abi.Decode[uint32](ex.Reserved[2:]); speed != 0 {
		attrs.Speed = ib.Speed(speed)
	}
	return attrs, nil
}

// whyInactive returns nil for an active port, and else what is likely to be wrong.
func (p *PortAttrs) whyInactive() error {
	switch p.State {
	case ib.PortActive, ib.PortActiveDefer:
		return nil
	case ib.PortDown:
		return fmt.Errorf("%w: port %d is down, in physical state %v", syscall.ENETDOWN, p.Port, p.Phys)
	}
	return fmt.Errorf("%w: port %d is in state %v: no subnet manager has activated it", syscall.ENETDOWN, p.Port, p.State)
}
