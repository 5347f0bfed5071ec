package nldev

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/rdmacm"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// table is one kind of resource, with the attributes that list, hold and number its entries.
type table struct {
	name            string
	command         uint16
	list, entry, id uint16
	kind            uint16 // abi.ObjectPD and so on; rdma_cm's ids have none
}

// tables is in the order of enum rdma_restrack_type.
var tables = []table{
	{"pd", abi.NLCmdResPDGet, abi.NLAttrResPD, abi.NLAttrResPDEntry, abi.NLAttrResPDN, abi.ObjectPD},
	{"cq", abi.NLCmdResCQGet, abi.NLAttrResCQ, abi.NLAttrResCQEntry, abi.NLAttrResCQN, abi.ObjectCQ},
	{"qp", abi.NLCmdResQPGet, abi.NLAttrResQP, abi.NLAttrResQPEntry, abi.NLAttrResLqpn, abi.ObjectQP},
	{"cm_id", abi.NLCmdResCMIDGet, abi.NLAttrResCMID, abi.NLAttrResCMIDEntry, abi.NLAttrResCMIdn, 0},
	{"mr", abi.NLCmdResMRGet, abi.NLAttrResMR, abi.NLAttrResMREntry, abi.NLAttrResMrn, abi.ObjectMR},
	{"ctx", abi.NLCmdResCtxGet, abi.NLAttrResCtx, abi.NLAttrResCtxEntry, abi.NLAttrResCtxn, abi.ObjectDevice},
	{"srq", abi.NLCmdResSRQGet, abi.NLAttrResSRQ, abi.NLAttrResSRQEntry, abi.NLAttrResSRQN, abi.ObjectSRQ},
}

func (t table) perPort() bool {
	return t.command == abi.NLCmdResQPGet || t.command == abi.NLCmdResCMIDGet
}

type entry struct {
	id    uint32
	port  ib.Port
	owner *kernel.Process
	attrs attrs // all but the three above
}

func (e entry) encode(t table) attrs {
	a := e.attrs.u32(t.id, e.id).u32(abi.NLAttrResPid, uint32(e.owner.ID))
	if e.port != 0 {
		a = a.u32(abi.NLAttrPortIndex, uint32(e.port))
	}
	return a
}

func (s *Socket) entries(d indexed, t table) (all []entry) {
	switch {
	case d.Management != "":
	case t.command == abi.NLCmdResCMIDGet:
		for _, id := range s.cm.Tracked(d.Device.Device) {
			all = append(all, entry{id.ID, id.Port, id.Owner, describeID(id)})
		}
	default:
		users := map[uint32][]uint32{}
		if t.kind == abi.ObjectSRQ {
			users = srqUsers(d)
		}
		for _, o := range d.Tracked(t.kind) {
			all = append(all, entry{o.ID, o.Port, o.Owner, describeObject(t.kind, o, users[o.ID])})
		}
	}
	return all
}

// summarize follows fill_res_info.
func (s *Socket) summarize(d indexed) attrs {
	var list attrs
	for _, t := range tables {
		count := attrs{}.text(abi.NLAttrResSummaryEntryName, t.name).u64(abi.NLAttrResSummaryEntryCurr, uint64(len(s.entries(d, t))))
		list = list.bytes(abi.NLAttrResSummaryEntry, count)
	}
	return d.handle().bytes(abi.NLAttrResSummary, list)
}

// resources follows res_get_common_doit and res_get_common_dumpit.
func (s *Socket) resources(r *request, t table) (messages []attrs, err error) {
	const room = 3500 // so that a message fits the page that a reader may bring
	d, port, err := s.deviceAndPort(r)
	id, named := r.number(t.id)
	if err != nil || !r.dump && (!named || t.perPort() != (port != 0)) {
		return nil, syscall.EINVAL
	}
	all := slices.DeleteFunc(s.entries(d, t), func(e entry) bool { return t.perPort() && port != 0 && e.port != port })
	if !r.dump {
		i := slices.IndexFunc(all, func(e entry) bool { return e.id == id })
		if i < 0 {
			return nil, syscall.ENOENT
		}
		return []attrs{append(d.handle(), all[i].encode(t)...)}, nil
	}
	var list attrs
	for i, e := range all {
		next := e.encode(t)
		if len(list) > 0 && len(list)+len(next) > room {
			messages, list = append(messages, d.handle().bytes(t.list, list)), nil
		}
		list = list.bytes(t.entry, next)
		if i == len(all)-1 {
			messages = append(messages, d.handle().bytes(t.list, list))
		}
	}
	return messages, nil
}

// describeObject follows fill_res_pd_entry and its siblings. users is an SRQ's queue pairs.
func describeObject(kind uint16, o kernel.Tracked, users []uint32) (a attrs) {
	switch kind {
	case abi.ObjectPD:
		return a.u64(abi.NLAttrResUsecnt, uint64(o.Users)).u32(abi.NLAttrResCtxn, o.Context)
	case abi.ObjectCQ:
		return a.u32(abi.NLAttrResCQE, uint32(o.Size)).u64(abi.NLAttrResUsecnt, uint64(o.Users)).u8(abi.NLAttrDevDim, 0).u32(abi.NLAttrResCtxn, o.Context)
	case abi.ObjectMR:
		return a.u64(abi.NLAttrResMrlen, o.Size).u32(abi.NLAttrResPDN, o.PD)
	case abi.ObjectQP:
		return describeQP(o)
	case abi.ObjectSRQ:
		a = a.u32(abi.NLAttrResPDN, o.PD).bytes(abi.NLAttrResQP, describeRanges(users))
		if o.XRC {
			return a.u8(abi.NLAttrResType, abi.SRQTXRC).u32(abi.NLAttrResCQN, *o.CQ)
		}
		return a.u8(abi.NLAttrResType, abi.SRQTBasic)
	}
	return nil
}

func describeQP(qp kernel.Tracked) attrs {
	a := attrs{}.u32(abi.NLAttrResPDN, qp.PD).u8(abi.NLAttrResType, uint8(qp.Type)).
		u8(abi.NLAttrResState, qp.Attrs.QPState).u32(abi.NLAttrResSQPSN, qp.Attrs.SQPSN)
	if qp.Type == abi.QPTRC || qp.Type == abi.QPTUC {
		a = a.u32(abi.NLAttrResRqpn, qp.Attrs.DestQPNum).u32(abi.NLAttrResRQPSN, qp.Attrs.RQPSN)
	}
	if qp.Type.IsConnected() {
		a = a.u8(abi.NLAttrResPathMigState, qp.Attrs.PathMigState)
	}
	return a
}

// srqUsers returns the numbers of the queue pairs that use each SRQ.
func srqUsers(d indexed) map[uint32][]uint32 {
	users := map[uint32][]uint32{}
	for _, qp := range d.Tracked(abi.ObjectQP) {
		if qp.SRQ != nil {
			users[*qp.SRQ] = append(users[*qp.SRQ], qp.ID)
		}
	}
	return users
}

// describeRanges follows fill_res_srq_qps, but stops before the entry outgrows a message.
func describeRanges(numbers []uint32) (list attrs) {
	const room = 3000
	slices.Sort(numbers)
	for len(numbers) > 0 && len(list) < room {
		run := 1
		for run < len(numbers) && numbers[run] == numbers[0]+uint32(run) {
			run++
		}
		one := attrs{}.u32(abi.NLAttrResLqpn, numbers[0])
		if run > 1 {
			one = attrs{}.u32(abi.NLAttrMinRange, numbers[0]).u32(abi.NLAttrMaxRange, numbers[run-1])
		}
		list, numbers = list.bytes(abi.NLAttrResQPEntry, one), numbers[run:]
	}
	return list
}

// describeID follows fill_res_cm_id_entry.
func describeID(id rdmacm.Tracked) attrs {
	a := attrs{}.u32(abi.NLAttrResPs, uint32(id.Space)).u8(abi.NLAttrResState, id.State)
	if id.QPN != 0 {
		kind := uint8(abi.QPTRC)
		if id.Datagram {
			kind = abi.QPTUD
		}
		a = a.u32(abi.NLAttrResLqpn, uint32(id.QPN)).u8(abi.NLAttrResType, kind)
	}
	return a.address(abi.NLAttrResSrcAddr, id.Local).address(abi.NLAttrResDstAddr, id.Remote)
}

// address adds a struct sockaddr_storage, unless there is no address.
func (a attrs) address(id uint16, address netip.AddrPort) attrs {
	if !address.IsValid() {
		return a
	}
	var storage [128]byte
	abi.PutSockaddr(storage[:], address)
	return a.bytes(id, storage[:])
}
