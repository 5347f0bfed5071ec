package watch

import (
	"slices"

	"github.com/google/gopacket"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// frames rebuilds the packets of a MAD as nearly as umad tells them. The local
// address and the PSN are not known, and stay zero.
func frames(d trace.Datagram) []packet.Frame {
	if d.Message.Check() != nil {
		return nil
	}
	qp := d.Message.Class().QPN()
	lrh := &packet.LRH{Next: packet.NextBTH, SL: d.SL & ib.MaxSL, DLID: d.LID}
	grh := &packet.GRH{DGID: d.GID}
	deth := &packet.DETH{SrcQP: qp, QKey: ib.GSIQKey}
	if !d.Sent {
		lrh.SLID, lrh.DLID, grh.SGID, grh.DGID = d.LID, 0, d.GID, ib.GID{}
	}
	if qp == 0 {
		lrh.VL, deth.QKey = ib.ManagementVL, 0
	}
	headers := []gopacket.SerializableLayer{lrh}
	if !d.GID.IsZero() {
		lrh.Next, headers = packet.NextGRH, append(headers, grh)
	}
	headers = append(headers, &packet.BTH{Opcode: packet.UD | packet.SendOnly, PKey: ib.DefaultPKey, DestQP: qp}, deth)

	var all []packet.Frame
	for _, segment := range segments(d.Message) {
		if frame, err := packet.Serialize(append(headers, packet.MAD(segment))...); err == nil {
			all = append(all, frame)
		}
	}
	return all
}

// segments cuts a message as RMPP does, which the kernel hides from umad.
func segments(m mad.Message) []mad.Message {
	pad := func(b []byte) mad.Message { return append(b, make([]byte, mad.Size-len(b))...) }
	if len(m) <= mad.Size || !m.Class().HasRMPP() {
		return []mad.Message{pad(slices.Clone(m[:min(len(m), mad.Size)]))}
	}
	dataAt := m.Class().DataOffset()
	classHeader := dataAt - mad.ClassHeaderOffset
	chunks := slices.Collect(slices.Chunk(m[dataAt:], mad.Size-dataAt))
	var all []mad.Message
	for i, data := range chunks {
		h := mad.RMPPHeader{Version: 1, Type: mad.RMPPData, Flags: mad.RMPPActive, Segment: uint32(i + 1)}
		switch i {
		case 0:
			h.Flags, h.Length = h.Flags|mad.RMPPFirst, uint32(len(m)-dataAt+len(chunks)*classHeader)
		case len(chunks) - 1:
			h.Flags, h.Length = h.Flags|mad.RMPPLast, uint32(classHeader+len(data))
		}
		segment := pad(slices.Concat(m[:dataAt], data))
		h.Encode(segment[mad.RMPPOffset:])
		all = append(all, segment)
	}
	return all
}
