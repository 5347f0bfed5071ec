package efacard

// Counters are the port's statistics. Bytes are those of the payload.
type Counters struct {
	txBytes, txPackets, rxBytes, rxPackets, rxDrops uint64

	send, recv, read, write           requestCounters
	readResponseBytes, writeRecvBytes uint64

	retransmittedBytes, retransmittedPackets, timeouts, unresponsive uint64
}

type requestCounters struct{ requests, bytes, errors uint64 }

// Named returns the counters under the names of efa_verbs.c.
func (c *Counters) Named() map[string]uint64 {
	return map[string]uint64{
		"tx_bytes": c.txBytes, "tx_pkts": c.txPackets, "rx_bytes": c.rxBytes, "rx_pkts": c.rxPackets, "rx_drops": c.rxDrops,
		"send_wrs": c.send.requests, "send_bytes": c.send.bytes, "recv_wrs": c.recv.requests, "recv_bytes": c.recv.bytes,
		"rdma_read_wrs": c.read.requests, "rdma_read_bytes": c.read.bytes, "rdma_read_wr_err": c.read.errors,
		"rdma_write_wrs": c.write.requests, "rdma_write_bytes": c.write.bytes, "rdma_write_wr_err": c.write.errors,
		"rdma_read_resp_bytes": c.readResponseBytes, "rdma_write_recv_bytes": c.writeRecvBytes,
		"retrans_bytes": c.retransmittedBytes, "retrans_pkts": c.retransmittedPackets,
		"retrans_timeout_events": c.timeouts, "unresponsive_remote_events": c.unresponsive,
	}
}

func (c *requestCounters) count(bytes uint64, ok bool) {
	c.requests++
	if ok {
		c.bytes += bytes
	} else {
		c.errors++
	}
}
