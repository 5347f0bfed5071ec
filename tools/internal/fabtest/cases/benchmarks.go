package cases

import (
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// requests are what -o stands for.
var requests = map[harness.Operation]uverbs.Op{
	harness.Read: uverbs.OpRead, harness.Write: uverbs.OpWrite, harness.WriteData: uverbs.OpWriteImm,
	harness.Base: uverbs.OpFetchAdd, harness.Fetch: uverbs.OpFetchAdd, harness.Compare: uverbs.OpCompareSwap,
}

func sendLatency(t *harness.T)     { t.Latency(uverbs.OpSend) }
func sendBandwidth(t *harness.T)   { t.Bandwidth(uverbs.OpSend) }
func taggedLatency(t *harness.T)   { t.Latency(uverbs.OpSendImm) }
func taggedBandwidth(t *harness.T) { t.Bandwidth(uverbs.OpSendImm) }
func rmaLatency(t *harness.T)      { t.Latency(requests[t.Operation]) }
func rmaBandwidth(t *harness.T)    { t.Bandwidth(requests[t.Operation]) }

func countedLatency(t *harness.T) {
	t.Counters = true
	sendLatency(t)
}

func atomicRate(t *harness.T) {
	t.Sizes = []int{harness.AtomicSize}
	t.Bandwidth(requests[t.Operation])
}
