// Package cases holds the tests of doorbell fabtest.
package cases

import "github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"

type (
	test       = harness.Test
	types      = []harness.EndpointType
	operations = []harness.Operation
)

var (
	msg      = types{harness.Msg}
	dgram    = types{harness.Dgram}
	rdm      = types{harness.RDM}
	either   = types{harness.Msg, harness.Dgram}
	reliable = types{harness.Msg, harness.RDM}
	every    = types{harness.Msg, harness.Dgram, harness.RDM}
)

const noTrigger = "verbs has no triggered operations"

// All returns every test, in the order in which they run.
func All() []harness.Test {
	return []test{
		{Name: "msg", Summary: "a greeting from client to server", Types: every, Run: greet},
		{Name: "msg_epoll", Summary: "the greeting, waiting on a descriptor", Types: every, Run: greetOnDescriptor},
		{Name: "msg_sockets", Summary: "both ends of a connection agree on its addresses", Types: msg, Run: sockets},
		{Name: "cm_data", Summary: "private data in a request, a rejection and an acceptance", Types: msg, Run: privateData},
		{Name: "cq_data", Summary: "an immediate arrives in the completion", Types: every, Run: immediate},
		{Name: "dgram", Summary: "the greeting as a datagram", Types: dgram, Run: greet},
		{Name: "dgram_waitset", Summary: "a wait set stays quiet, and then wakes for datagrams", Types: dgram, Run: datagramWaitset},
		{Name: "mcast", Summary: "datagrams to a multicast group", Types: dgram, Run: multicast},
		{Name: "av_xfer", Summary: "address handles are removed and made again", Types: dgram, Run: replaceAddresses},
		{Name: "bw", Summary: "a sender outruns a sleeping receiver, and nothing is lost", Types: reliable, Run: outrun},
		{Name: "multi_ep", Summary: "three endpoints at once", Types: every, Run: manyEndpoints},
		{Name: "multi_mr", Summary: "writes to several regions, each with its own key", Types: reliable, Run: manyRegions},
		{Name: "shared_ctx", Summary: "four endpoints on one shared receive queue", Types: either, Run: sharedReceives},
		{Name: "inj_complete", Summary: "an injected buffer is reused at once", Types: every, Run: injectAndReuse},
		{Name: "unmap_mem", Summary: "an address gets new pages, and is registered and sent again", Types: every, Run: replaceMemory},
		{Name: "poll", Summary: "one channel reports each of two CQs", Types: every, Run: pollSet},
		{Name: "rma_simple", Summary: "a greeting is written to the server, and read back", Types: reliable, Run: writeAndRead},
		{Name: "atomic", Summary: "add, fetch-and-add and compare-and-swap", Types: reliable, Run: atomics},
		{Name: "rdm", Summary: "the greeting, reliably and with no connection", Types: rdm, Run: greet},
		{Name: "rdm_rma_simple", Summary: "rma_simple on an rdm endpoint", Types: rdm, Run: writeAndRead},
		{Name: "rdm_atomic", Summary: "atomic on an rdm endpoint", Types: rdm, Run: atomics},
		{Name: "rdm_shared_av", Summary: "two endpoints use each other's entries of one address vector", Types: rdm, Run: sharedVector},
		{Name: "rdm_multi_domain", Summary: "writes in several protection domains", Types: rdm, Run: manyDomains},
		{Name: "rdm_tagged_peek", Summary: "tagged messages are seen before they are claimed", Types: rdm, Run: peekAtTags},
		{Name: "unexpected_msg", Summary: "tagged messages wait until they are asked for", Types: rdm, Run: unexpectedTags},

		{Name: "msg_pingpong", Summary: "latency of sends", Benchmark: true, Types: every, Run: sendLatency},
		{Name: "msg_bw", Summary: "bandwidth of sends", Benchmark: true, Types: every, Run: sendBandwidth},
		{Name: "dgram_pingpong", Summary: "latency of datagrams", Benchmark: true, Types: dgram, Run: sendLatency},
		{
			Name: "rma_bw", Summary: "bandwidth of RDMA", Benchmark: true, Types: reliable, Run: rmaBandwidth,
			Operations: operations{harness.Write, harness.Read, harness.WriteData},
		},
		{
			Name: "rma_pingpong", Summary: "latency of RDMA", Benchmark: true, Types: reliable, Run: rmaLatency,
			Operations: operations{harness.WriteData, harness.Write, harness.Read},
		},
		{
			Name: "atomic_bw", Summary: "rate of atomics", Benchmark: true, Types: reliable, Run: atomicRate,
			Operations: operations{harness.Fetch, harness.Base, harness.Compare},
		},
		{Name: "rdm_pingpong", Summary: "latency of rdm sends", Benchmark: true, Types: rdm, Run: sendLatency},
		{Name: "rdm_cntr_pingpong", Summary: "the same, with -t counter", Benchmark: true, Types: rdm, Run: countedLatency},
		{Name: "rdm_tagged_pingpong", Summary: "latency of tagged sends", Benchmark: true, Types: rdm, Run: taggedLatency},
		{Name: "rdm_tagged_bw", Summary: "bandwidth of tagged sends", Benchmark: true, Types: rdm, Run: taggedBandwidth},

		{Name: "rdm_rma_trigger", Summary: noTrigger},
		{Name: "rdm_deferred_wq", Summary: noTrigger},
		{Name: "multi_recv", Summary: "in verbs a receive takes one message"},
		{Name: "recv_cancel", Summary: "verbs cannot cancel one receive"},
		{Name: "scalable_ep", Summary: "a QP has one send queue and one receive queue"},
		{Name: "stream_msg", Summary: "verbs has no stream endpoint"},
	}
}
