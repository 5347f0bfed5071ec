package efaib_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func errorOf[T any](_ T, err error) error { return err }

func TestTheKernelRefusesWhatLinuxDoes(t *testing.T) {
	type attempt = func(*rig) error
	cq := func(change func(*cqRequest)) attempt {
		request := usualCQ
		change(&request)
		return func(r *rig) error { return errorOf(r.createCQ(request)) }
	}
	qp := func(change func(*qpRequest)) attempt {
		request := usualQP
		change(&request)
		return func(r *rig) error { return errorOf(r.createQP(must(r.createCQ(usualCQ)), request)) }
	}
	toRTS := func(kind uint64, mask uint32, request abi.ModifyQP) attempt {
		return func(r *rig) error {
			asked := usualQP
			asked.kind = kind
			return r.modify(r.toRTR(must(r.createQP(must(r.createCQ(usualCQ)), asked))), abi.QPStateRTS, mask, request)
		}
	}
	region := func(access uint32) attempt {
		return func(r *rig) error { return errorOf(r.register(make([]byte, 64), abi.AccessLocalWrite|access)) }
	}
	query := func(mask uint32) attempt {
		return func(r *rig) error {
			qp := r.newQP(r.newCQ(usualCQ), usualQP)
			return errorOf(invoke[abi.QueryQPResp](r, abi.CmdQueryQP, abi.QueryQP{QPHandle: uint32(qp.handle), AttrMask: mask}, nil))
		}
	}
	mapCQ := func(key, length int) attempt {
		return func(r *rig) error {
			cq := must(r.createCQ(usualCQ))
			return errorOf(r.file.Mmap(cq.QMmapKey+uint64(key), int(cq.QMmapSize)+length, host.Readable))
		}
	}
	// Each case has its errno on the first generation, and on the second.
	ok, invalid, unsupported := [2]error{}, [2]error{syscall.EINVAL, syscall.EINVAL}, [2]error{syscall.EOPNOTSUPP, syscall.EOPNOTSUPP}
	newer := [2]error{syscall.EOPNOTSUPP, nil}
	for name, c := range map[string]struct {
		attempt
		want [2]error
	}{
		"PD with driver data": {func(r *rig) error { return errorOf(r.allocPD(driverIn(uint64(1)))) }, invalid},
		"one PD too many": {func(r *rig) error {
			for range efacard.MaxPDs - 1 {
				must(r.allocPD())
			}
			return errorOf(r.allocPD())
		}, [2]error{syscall.ENOMEM, syscall.ENOMEM}},
		"AH without a GID": {func(r *rig) error { return errorOf(r.createAH([16]byte{})) }, invalid},
		"memory window": {func(r *rig) error {
			return errorOf(invoke[abi.AllocMWResp](r, abi.CmdAllocMW, abi.AllocMW{MWType: abi.MWType1}, nil))
		}, unsupported},

		"MR to read":          {region(abi.AccessRemoteRead | abi.AccessRelaxedOrdering), ok},
		"MR to write":         {region(abi.AccessRemoteWrite), newer},
		"MR for atomics":      {region(abi.AccessRemoteAtomic), unsupported},
		"MR for windows":      {region(abi.AccessMWBind), unsupported},
		"CQ of short entries": {cq(func(c *cqRequest) { c.CQEntrySize = 16 }), ok},
		"CQ without room for a GID": {cq(func(c *cqRequest) {
			c.CQEntrySize, c.Flags = 16, efaabi.CreateCQWithSGID
		}), invalid},
		"CQ of long entries":   {cq(func(c *cqRequest) { c.CQEntrySize = 64 }), invalid},
		"CQ of one part":       {cq(func(c *cqRequest) { c.NumSubCqs = 1 }), invalid},
		"CQ of no depth":       {cq(func(c *cqRequest) { c.depth = 0 }), invalid},
		"CQ too deep":          {cq(func(c *cqRequest) { c.depth = 1 << 16 }), invalid},
		"CQ with timestamps":   {cq(func(c *cqRequest) { c.flags = abi.CQFlagsTimestampCompletion }), unsupported},
		"CQ with reserved set": {cq(func(c *cqRequest) { c.Reserved58[4] = 1 }), invalid},
		"mapping":              {mapCQ(0, 0), ok},
		"mapping too short":    {mapCQ(0, -pageSize), invalid},
		"mapping too long":     {mapCQ(0, 1), invalid},
		"mapping inside":       {mapCQ(pageSize, -pageSize), invalid},

		"RC":                    {qp(func(q *qpRequest) { q.kind = abi.QPTRC }), unsupported},
		"other driver type":     {qp(func(q *qpRequest) { q.DriverQPType = 1 }), unsupported},
		"QP with a core flag":   {qp(func(q *qpRequest) { q.coreFlags = abi.QPCreateBlockMulticastLoopback }), unsupported},
		"unsolicited receives":  {qp(func(q *qpRequest) { q.Flags = efaabi.CreateQPWithUnsolicitedWriteRecv }), newer},
		"QP with unknown flag":  {qp(func(q *qpRequest) { q.Flags = 4 }), unsupported},
		"QP with reserved set":  {qp(func(q *qpRequest) { q.Reserved[5] = 1 }), invalid},
		"QP of a newer library": {qp(func(q *qpRequest) { q.Reserved[6] = 1 }), invalid},
		"too many sends":        {qp(func(q *qpRequest) { q.capacity.MaxSendWR = 4097 }), invalid},
		"too many buffers":      {qp(func(q *qpRequest) { q.capacity.MaxRecvSGE = 4 }), invalid},
		"too much inline":       {qp(func(q *qpRequest) { q.capacity.MaxInlineData = 33 }), invalid},
		"send ring too short":   {qp(func(q *qpRequest) { q.SQRingSize /= 2 }), invalid},
		"uneven receive ring":   {qp(func(q *qpRequest) { q.RQRingSize += 16 }), invalid},

		"RNR retries on SRD":   {toRTS(abi.QPTDriver, abi.QPAttrSQPSN|abi.QPAttrRNRRetry, abi.ModifyQP{RNRRetry: 3}), ok},
		"RNR retries on UD":    {toRTS(abi.QPTUD, abi.QPAttrSQPSN|abi.QPAttrRNRRetry, abi.ModifyQP{RNRRetry: 3}), invalid},
		"RTS without a PSN":    {toRTS(abi.QPTDriver, 0, abi.ModifyQP{}), invalid},
		"an attribute of RC":   {toRTS(abi.QPTDriver, abi.QPAttrSQPSN|abi.QPAttrTimeout, abi.ModifyQP{}), unsupported},
		"query":                {query(abi.QPAttrState | abi.QPAttrCap | abi.QPAttrRNRRetry), ok},
		"query of RC's timers": {query(abi.QPAttrTimeout), unsupported},
		"second P_Key": {func(r *rig) error {
			return r.modify(must(r.createQP(must(r.createCQ(usualCQ)), usualQP)), abi.QPStateInit, initMask, abi.ModifyQP{PKeyIndex: 1})
		}, unsupported},
	} {
		for i, spec := range []string{"efa:1,generation=1", "efa:1"} {
			if err := c.attempt(newRig(t, spec).start()); !errors.Is(err, c.want[i]) {
				t.Errorf("%s on %s: got %v, want %v", name, spec, err, c.want[i])
			}
		}
	}
	for mask := range uint32(3) {
		if err := newRig(t, "efa:1").getContext(mask); !errors.Is(err, syscall.EOPNOTSUPP) {
			t.Errorf("a library that heeds only the limits %#b gets %v", mask, err)
		}
	}
}
