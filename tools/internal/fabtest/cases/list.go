// Package cases holds the tests of doorbell fabtest.
package cases

import "github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"

type (
	test       = harness.Test
	types      = []harness.EndpointType
	operations = []harness.Operation
)

var (
	msg    = types{harness.Msg}
	dgram  = types{harness.Dgram}
	either = types{harness.Msg, harness.Dgram}
)

const (
	noRDM     = harness.NoRDM
	noTags    = "verbs has no tagged messages"
	noTrigger = "verbs has no triggered operations"
)

// All returns every test, in the order in which they run.
func All() []harness.Test {
	return []test{
		{Name: "msg", Summary: "a greeting from client to server", Types: either, Run: greet},
		{Name: "msg_epoll", Summary: "the greeting, waiting on a descriptor", Types: either, Run: greetOnDescriptor},
		{Name: "msg_sockets", Summary: "both ends of a connection agree on its addresses", Types: msg, Run: sockets},
		{Name: "cm_data", Summary: "private data in a request, a rejection and an acceptance", Types: msg, Run: privateData},
		{Name: "cq_data", Summary: "an immediate arrives in the completion", Types: either, Run: immediate},
		{Name: "dgram", Summary: "the greeting as a datagram", Types: dgram, Run: greet},
		{Name: "dgram_waitset", Summary: "a wait set stays quiet, and then wakes for datagrams", Types: dgram, Run: datagramWaitset},
		{Name: "mcast", Summary: "datagrams to a multicast group", Types: dgram, Run: multicast},
		{Name: "av_xfer", Summary: "address handles are removed and made again", Types: dgram, Run: replaceAddresses},
		{Name: "bw", Summary: "a sender outruns a sleeping receiver, and nothing is lost", Types: msg, Run: outrun},
		{Name: "multi_ep", Summary: "three endpoints at once", Types: either, Run: manyEndpoints},
		{Name: "multi_mr", Summary: "writes to several regions, each with its own key", Types: msg, Run: manyRegions},
		{Name: "shared_ctx", Summary: "four endpoints on one shared receive queue", Types: either, Run: sharedReceives},
		{Name: "inj_complete", Summary: "an injected buffer is reused at once", Types: either, Run: injectAndReuse},
		{Name: "unmap_mem", Summary: "an address gets new pages, and is registered and sent again", Types: either, Run: replaceMemory},
		{Name: "poll", Summary: "one channel reports each of two CQs", Types: either, Run: pollSet},
		{Name: "rma_simple", Summary: "a greeting is written to the server, and read back", Types: msg, Run: writeAndRead},
		{Name: "atomic", Summary: "add, fetch-and-add and compare-and-swap", Types: msg, Run: atomics},

		{Name: "msg_pingpong", Summary: "latency of sends", Benchmark: true, Types: either, Run: sendLatency},
		{Name: "msg_bw", Summary: "bandwidth of sends", Benchmark: true, Types: either, Run: sendBandwidth},
		{Name: "dgram_pingpong", Summary: "latency of datagrams", Benchmark: true, Types: dgram, Run: sendLatency},
		{
			Name: "rma_bw", Summary: "bandwidth of RDMA", Benchmark: true, Types: msg, Run: rmaBandwidth,
			Operations: operations{harness.Write, harness.Read, harness.WriteData},
		},
		{
			Name: "rma_pingpong", Summary: "latency of RDMA", Benchmark: true, Types: msg, Run: rmaLatency,
			Operations: operations{harness.WriteData, harness.Write, harness.Read},
		},
		{
			Name: "atomic_bw", Summary: "rate of atomics", Benchmark: true, Types: msg, Run: atomicRate,
			Operations: operations{harness.Fetch, harness.Base, harness.Compare},
		},

		{Name: "rdm", Summary: noRDM},
		{Name: "rdm_pingpong", Summary: noRDM},
		{Name: "rdm_cntr_pingpong", Summary: noRDM},
		{Name: "rdm_shared_av", Summary: noRDM},
		{Name: "rdm_multi_domain", Summary: noRDM},
		{Name: "rdm_rma_simple", Summary: "verbs has no rdm endpoint; rma_simple does this over RC"},
		{Name: "rdm_atomic", Summary: "verbs has no rdm endpoint; atomic does this over RC"},
		{Name: "rdm_tagged_pingpong", Summary: noTags},
		{Name: "rdm_tagged_bw", Summary: noTags},
		{Name: "rdm_tagged_peek", Summary: noTags},
		{Name: "unexpected_msg", Summary: noTags},
		{Name: "rdm_rma_trigger", Summary: noTrigger},
		{Name: "rdm_deferred_wq", Summary: noTrigger},
		{Name: "multi_recv", Summary: "in verbs a receive takes one message"},
		{Name: "recv_cancel", Summary: "verbs cannot cancel one receive"},
		{Name: "scalable_ep", Summary: "a QP has one send queue and one receive queue"},
		{Name: "stream_msg", Summary: "verbs has no stream endpoint"},
	}
}
