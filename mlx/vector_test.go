package mlx

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// irrelevant returns the choice of design that sets a vector aside, if one does.
func irrelevant(v *vector) string {
	switch {
	case v.Kind == "context":
		return "describes the null device"
	case v.CQ.Size == 128 || v.Asked.CQESize == 128:
		return "CQEs are always 64 bytes"
	case v.Buffers != nil && v.Queue == "sq":
		return "only receives use scatter-to-CQE"
	case v.Kind == "srq" && v.Name == "reuse/out-of-order":
		return "an SRQ links neighbours, as later releases do"
	case v.API == "ex" && v.Errno != 0:
		return "a refusal rings the requests before it, as ibv_post_send does"
	case v.Kind == "create_cq" && v.Asked.CQE == 0:
		return "a depth of zero means the default"
	case v.Kind == "srq" && v.Name == "zero-length-sge-in-list":
		return "an SRQ leaves an empty buffer out, as a QP does"
	case v.Quirk != "":
		return "quirk"
	}
	return ""
}

func TestVectors(t *testing.T) {
	checks := map[string]func(*testing.T, *vector){
		"send": checkSend, "bind": checkSend, "recv": checkRecv, "srq": checkSRQ, "arm": checkArm, "cqe": checkCQE,
		"create_qp": checkQPLayout, "create_cq": checkCQLayout, "create_srq": checkSRQLayout,
	}
	counts := map[string]int{}
	for _, v := range readVectors(t) {
		reason := irrelevant(v)
		counts[reason]++
		if reason == "" {
			t.Run(v.Kind+"/"+v.Name, func(t *testing.T) { checks[v.Kind](t, v) })
		}
	}
	want := map[string]int{
		"": 307, "an SRQ leaves an empty buffer out, as a QP does": 1, "describes the null device": 1, "CQEs are always 64 bytes": 17, "quirk": 7,
		"only receives use scatter-to-CQE": 4, "an SRQ links neighbours, as later releases do": 1,
		"a refusal rings the requests before it, as ibv_post_send does": 2, "a depth of zero means the default": 1,
	}
	if !maps.Equal(counts, want) {
		t.Errorf("checked and set aside %v, want %v", counts, want)
	}
}

func (v *vector) work(r *request) *Work {
	w := &Work{
		Op: vectorOps[r.Op], Buffers: r.buffers(), Remote: Remote{uint64(r.RAddr), r.RKey}, Imm: r.Imm,
		Compare: uint64(r.Compare), Operand: uint64(r.Swap | r.Add), Key: r.Invalidate, NewKey: r.RKey, Access: r.Access,
	}
	for flag, set := range map[Flags]bool{Unsignaled: !r.Signaled && !v.QP.SigAll, Solicited: r.Solicited, Fence: r.Fence} {
		if set {
			w.Flags |= flag
		}
	}
	for _, data := range r.Inline {
		w.Inline = append(w.Inline, data)
	}
	if v.QP.Type == "UD" {
		path := Path{Rate: v.AH.Rate, SL: v.AH.SL, LID: v.AH.DLID, PathBits: v.AH.PathBits}
		if g := v.AH.GRH; g != nil {
			path.Global, path.GID, path.SourceIndex = true, [16]byte(g.DGID), g.Index
			path.HopLimit, path.TrafficClass, path.FlowLabel = g.HopLimit, g.TrafficClass, g.FlowLabel
		}
		w.To = Datagram{new(path.AV()), r.QPN, r.QKey}
	}
	return w
}

// postTyped posts through the method that a user would reach for, with its short path open.
func postTyped(q *SendQueue, w *Work) error {
	switch {
	case w.Op == OpSend && w.Inline == nil && w.To.AV != nil:
		return q.SendTo(w.ID, w.Flags, w.To, w.Buffers...)
	case w.Op == OpSend && w.Inline == nil:
		return q.Send(w.ID, w.Flags, w.Buffers...)
	case w.Op == OpSend && w.To.AV == nil:
		return q.SendInline(w.ID, w.Flags, w.Inline...)
	case w.Op == OpWrite && w.Inline == nil:
		return q.Write(w.ID, w.Flags, w.Remote, w.Buffers...)
	case w.Op == OpRead && w.Inline == nil:
		return q.Read(w.ID, w.Flags, w.Remote, w.Buffers...)
	}
	return q.Post(w)
}

func checkSend(t *testing.T, v *vector) {
	for name, post := range map[string]func(*SendQueue, *Work) error{"typed": postTyped, "Post": (*SendQueue).Post} {
		r := newRig(t, 7)
		c := r.qpConfig(vectorTransports[v.QP.Type], v.QP.Cap.ofQP())
		if !v.BF.Enabled {
			c.Register.BlueFlame = 0
		}
		qp := NewQP(c)
		r.cycle(qp, "sq", v.PI)
		q := &qp.Send
		q.allowShortPaths()
		fill(q.ring, ringFill)
		fill(r.page, uarFill)

		var err error
		for i := 0; i < len(v.WRs) && err == nil; i++ {
			w := v.work(&v.WRs[i])
			if i < len(v.WRs)-1 {
				w.Flags |= More
			}
			err = post(q, w)
		}
		if (err != nil) != (v.Errno != 0) || len(q.ring) != v.QP.SQBlocks*blockSize {
			t.Fatalf("%s: %v on a ring of %d bytes; libmlx5 gave errno %d", name, err, len(q.ring), v.Errno)
		}
		wqe, clean := unwrap(q.ring, v.PI*blockSize, len(v.WQE))
		equalBytes(t, name+" WQE", wqe, v.WQE, v.Untouched)
		if !clean {
			t.Errorf("%s wrote outside its WQEs", name)
		}
		if v.Kind == "send" {
			equalBytes(t, name+" record", c.Record[:], v.DBRec, nil)
			checkUAR(t, v, r.page)
		}
	}
}

func checkUAR(t *testing.T, v *vector, page []byte) {
	page = bytes.Clone(page)
	for _, store := range v.UAR {
		offset, untouched := store.Offset, v.Untouched
		if v.Kind == "send" && !v.BF.Enabled {
			offset = 0x800 // a non-cached register has no halves
		}
		if len(store.Hex) == doorbellSize {
			untouched = nil
		}
		equalBytes(t, "register", page[offset:][:len(store.Hex)], store.Hex, untouched)
		fill(page[offset:][:len(store.Hex)], uarFill)
	}
	if bytes.Count(page, []byte{uarFill}) != len(page) {
		t.Error("stray stores in the UAR page")
	}
}

func postRecvs(v *vector, recv func(uint64, ...Buffer) error) (err error) {
	for i := 0; i < len(v.WRs) && err == nil; i++ {
		err = recv(uint64(i), v.WRs[i].buffers()...)
	}
	return err
}

func checkRecv(t *testing.T, v *vector) {
	r := newRig(t, 7)
	qp := NewQP(r.qpConfig(vectorTransports[v.QP.Type], v.QP.Cap.ofQP()))
	r.cycle(qp, "rq", v.PI)
	fill(qp.Recv.ring, ringFill)
	if err := postRecvs(v, qp.Recv.Recv); (err != nil) != (v.Errno != 0) {
		t.Fatalf("%v; libmlx5 gave errno %d", err, v.Errno)
	}
	wqe, clean := unwrap(qp.Recv.ring, v.PI*v.QP.RQStride, len(v.WQE))
	equalBytes(t, "WQE", wqe, v.WQE, v.Untouched)
	equalBytes(t, "record", qp.config.Record[:], v.DBRec, nil)
	if !clean {
		t.Error("wrote outside its WQEs")
	}
}

func checkSRQ(t *testing.T, v *vector) {
	r := newRig(t, 7)
	c := r.qpConfig(RC, Capacity{Sends: 1})
	c.SRQ = r.newSRQ(v.SRQ.WR, v.SRQ.SGE)
	qp := NewQP(c)
	err := postRecvs(v, c.SRQ.Recv)
	if len(v.Repost) > 0 {
		for _, entry := range v.Repost {
			r.write(qp, CQERecv, entry)
		}
		r.poll(8)
		err = postRecvs(v, c.SRQ.Recv)
	}
	if (err != nil) != (v.Errno != 0) {
		t.Fatalf("%v; libmlx5 gave errno %d", err, v.Errno)
	}
	equalBytes(t, "ring", c.SRQ.ring, v.Ring, v.Untouched)
	equalBytes(t, "record", c.SRQ.config.Record[:4], v.DBRec, nil)
}

// libmlx5 gives an SRQ's empty buffer a segment, whose length of zero means 2 GiB.
// The right list is the one that libmlx5 writes for a QP's own queue.
func TestSRQLeavesEmptyBuffersOut(t *testing.T) {
	vectors := readVectors(t)
	v := vectors[slices.IndexFunc(vectors, func(v *vector) bool { return v.Kind == "recv" && v.Name == "RC/zero-length-sge-in-list" })]
	srq := newRig(t, 7).newSRQ(3, 3)
	if err := postRecvs(v, srq.Recv); err != nil {
		t.Fatal(err)
	}
	equalBytes(t, "list", srq.ring[segmentSize:blockSize], v.WQE[:blockSize-segmentSize], nil)
}

// Entries that come back in any order are linked as if they had come back in order.
func TestSRQRelinksNeighbours(t *testing.T) {
	vectors := readVectors(t)
	v := *vectors[slices.IndexFunc(vectors, func(v *vector) bool { return v.Kind == "srq" && v.Name == "reuse/in-order" })]
	v.Repost = []uint32{2, 0, 1}
	checkSRQ(t, &v)
}

func checkArm(t *testing.T, v *vector) {
	r := newRig(t, 7)
	if v.CI > 0 {
		r.cq.index = v.CI - 1
		for lap := range uint32(8) { // as the last lap left it
			r.produced = v.CI - 9 + lap
			r.write(nil, CQERecv, 0)
		}
		r.cycle(NewQP(r.qpConfig(RC, Capacity{Recvs: 1})), "rq", 1)
	}
	for range v.Events {
		r.cq.Notified()
	}
	fill(r.page, uarFill)
	r.cq.Arm(v.Solicited)
	equalBytes(t, "record", r.cq.config.Record[:], v.DBRec, nil)
	checkUAR(t, v, r.page)
}

func checkCQE(t *testing.T, v *vector) {
	r := newRig(t, 7)
	c := r.qpConfig(vectorTransports[v.QP.Type], v.QP.Cap.ofQP())
	var buffers [][]byte // by their keys
	c.UserIndex, c.Locate = v.QP.UIdx, func(b Buffer) []byte { return buffers[b.Key][:b.Len] }
	if v.Queue == "srq" {
		c.SRQ = r.newSRQ(7, 3)
		c.SRQ.config.Locate = c.Locate
	}
	qp := NewQP(c)
	r.cycle(qp, v.Queue, v.CQ.CI)
	for _, p := range v.Posted {
		w := &Work{ID: uint64(p.ID), Op: vectorOps[p.Op]}
		for _, n := range p.Lens {
			w.Buffers = append(w.Buffers, Buffer{Len: n, Key: uint32(len(buffers))})
			buffers = append(buffers, bytes.Repeat([]byte{ringFill}, int(min(n, 4096))))
		}
		if qp.datagram {
			w.To.AV = new(AV)
		}
		switch v.Queue {
		case "sq":
			r.must(qp.Send.Post(w))
		case "rq":
			r.must(qp.Recv.Recv(w.ID, w.Buffers...))
		default:
			r.must(c.SRQ.Recv(w.ID, w.Buffers...))
		}
	}
	copy(r.cq.entry(r.produced)[:], v.CQE)
	got := r.poll(1)
	equalBytes(t, "record", r.cq.config.Record[:], v.DBRec, nil)
	if len(got) != max(v.Polled, 0) { // libmlx5 fails on a CQE of no QP; we skip it
		t.Fatalf("polled %d, want %d", len(got), v.Polled)
	}
	for i, want := range v.Buffers {
		equalBytes(t, "buffer", buffers[i], want, nil)
	}
	for _, c := range got {
		fields := asWC(c)
		for name, want := range v.WC {
			if name == "pkey_index" && c.Flags&(HasImm|HasInvalidated) != 0 {
				continue // libmlx5 repeats the low bits of the immediate
			}
			if got, _ := json.Marshal(fields[name]); !strings.EqualFold(string(got), string(want)) {
				t.Errorf("%s = %s, want %s", name, got, want)
			}
		}
	}
}

// asWC names a completion's fields as struct ibv_wc does.
func asWC(c Completion) map[string]any {
	opcode := map[Op]int{OpWrite: 1, OpWriteImm: 1, OpRead: 2, OpCompareSwap: 3, OpFetchAdd: 4, OpInvalidate: 6, OpRecv: 128, OpRecvWrite: 129}[c.Op]
	flags := int(c.Flags&(HasGRH|HasImm)) | int(c.Flags&HasInvalidated)<<1
	if c.Status == Success && (c.Op == OpSendImm || c.Op == OpWriteImm) {
		flags |= 2 // our Op says it
	}
	return map[string]any{
		"status": int(c.Status), "status_text": c.Status.String(), "wr_id": fmt.Sprintf("%#x", c.ID), "opcode": opcode,
		"vendor_err": c.Vendor, "byte_len": c.Len, "qp_num": c.QPN, "src_qp": c.SourceQPN, "wc_flags": flags,
		"pkey_index": c.PKeyIndex, "slid": c.SourceLID, "sl": c.SL, "dlid_path_bits": c.PathBits, "imm": c.Imm, "invalidated_rkey": c.Imm,
	}
}

func checkQPLayout(t *testing.T, v *vector) {
	asked := v.Asked.ofQP()
	if v.WithSRQ {
		asked.Recvs = 0
	}
	l, err := testLimits.QP(vectorTransports[v.Type], asked)
	if (err != nil) != (v.Errno != 0) {
		t.Fatalf("%v; libmlx5 gave errno %d", err, v.Errno)
	}
	stride := 0
	if v.Drv.RQWQEs > 0 {
		stride = 1 << v.Drv.RQShift
	}
	want := QPLayout{vectorTransports[v.Type], v.Granted.ofQP(), stride, v.Drv.SQBlocks}
	if err == nil && (l != want || l.Size() != v.Bytes || l.sendOffset() != v.SQOffset || l.Capacity.Recvs != v.Drv.RQWQEs) {
		t.Errorf("%+v in %d bytes, want %+v in %d", l, l.Size(), want, v.Bytes)
	}
}

func checkCQLayout(t *testing.T, v *vector) {
	memory := newCQMemory(v.Asked.CQE)
	if len(memory) != v.Bytes {
		t.Errorf("%d bytes, want %d", len(memory), v.Bytes)
	}
	equalBytes(t, "first entry", memory[:blockSize], v.FirstEntry, nil)
}

func checkSRQLayout(t *testing.T, v *vector) {
	l, err := testLimits.SRQ(v.Asked.WR, v.Asked.SGE)
	if (err != nil) != (v.Errno != 0) {
		t.Fatalf("%v; libmlx5 gave errno %d", err, v.Errno)
	}
	if want := (SRQLayout{v.Granted.WR, v.Granted.SGE, v.Cmd.WR + 1, v.Stride}); err == nil && (l != want || l.Size() != v.Bytes || l.Recvs != v.Tail) {
		t.Errorf("%+v, want %+v", l, want)
	}
}
