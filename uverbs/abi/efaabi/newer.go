package efaabi

// What Linux 6.12 has, and the header of 6.1 that the rest is generated from does not.
const (
	QueryDeviceCapsRDMAWrite            = 1 << 5 // EFA_QUERY_DEVICE_CAPS_RDMA_WRITE
	QueryDeviceCapsUnsolicitedWriteRecv = 1 << 6 // EFA_QUERY_DEVICE_CAPS_UNSOLICITED_WRITE_RECV

	// CreateQPWithUnsolicitedWriteRecv is a bit of the 16 bits of flags that follow [CreateQP].
	CreateQPWithUnsolicitedWriteRecv = 1 << 0 // EFA_CREATE_QP_WITH_UNSOLICITED_WRITE_RECV
)
