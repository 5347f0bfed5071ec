package diagnosis

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var opsByOperation = map[transport.Operation][3]uverbs.Op{
	transport.Send:        {uverbs.OpSend, transport.Immediate: uverbs.OpSendImm, transport.Invalidate: uverbs.OpSendInv},
	transport.Write:       {uverbs.OpWrite, transport.Immediate: uverbs.OpWriteImm},
	transport.Read:        {uverbs.OpRead},
	transport.CompareSwap: {uverbs.OpCompareSwap},
	transport.FetchAdd:    {uverbs.OpFetchAdd},
}

// opOf is zero for a request that sends nothing, or has no valid opcode.
func opOf(work inspect.Work) uverbs.Op {
	if work.Receive {
		return uverbs.OpRecv
	}
	return opsByOperation[work.Operation][work.Extra]
}

func nameQPNumber(service transport.Service, number ib.QPN) string {
	return fmt.Sprintf("%v QP 0x%06x", service, uint32(number))
}

func nameQP(q inspect.QP) string { return nameQPNumber(q.Info().Service, q.Info().Number) }

func nameCQ(number uint32) string { return fmt.Sprintf("CQ %#06x", number) }

func nameWork(q inspect.QP, work inspect.Work) string {
	if work.Length == 0 {
		return fmt.Sprintf("%v on %s", opOf(work), nameQP(q))
	}
	return fmt.Sprintf("%v of %d bytes on %s", opOf(work), work.Length, nameQP(q))
}

func nameFailure(q inspect.QP, work inspect.Work, status transport.Status) string {
	return fmt.Sprintf("%s failed with %q", nameWork(q, work), uverbs.Status(status))
}

func nameLoss(op uverbs.Op, request transport.Served) string {
	return fmt.Sprintf("%v on %s was lost", op, nameQPNumber(transport.Service(request.Opcode.Transport()), wire.Number(request.Requester.QPN)))
}

func namePortInInit(p *fabric.Port) string { return fmt.Sprintf("port %d stays in INIT", p.Number) }

// madeAt adds to an object's name the line that made it, between commas, if that is known.
func madeAt(object string, origin misuse.Origin) string {
	if line := misuse.ProgramLine(origin); line != "" {
		return object + ", made at " + line + ","
	}
	return object
}
