package stat

// line is one line of vstat's output. Its name is also the key in JSON.
type line struct {
	name   string
	format string
	note   string // shown in brackets
}

const (
	plain = "%v"
	hex   = "%#x"
)

var adapterLines = []line{
	{"hca_id", plain, ""},
	{"pci_location", plain, ""},
	{"pci_path", plain, ""},
	{"numa_node", plain, ""},
	{"nearest_gpus", plain, ""},
	{"vendor_id", "0x%04x", ""},
	{"vendor_part_id", "0x%04x", ""},
	{"hw_ver", hex, ""},
	{"fw_ver", plain, ""},
	{"PSID", plain, ""},
	{"num_phys_ports", plain, ""},
	{"srd_operations", plain, ""},
	{"problem", plain, ""},
}

var verboseAdapterLines = []line{
	{"driver", plain, ""},
	{"node_guid", plain, ""},
	{"sys_image_guid", plain, ""},
	{"node_type", plain, ""},
	{"node_desc", plain, ""},
	{"qp_types", plain, ""},
	{"srd_max_send", plain, "bytes in one send"},
	{"srd_max_rdma", plain, "bytes in one READ or WRITE"},
	{"srd_max_inline", plain, "bytes of inline data"},
	{"srd_max_sends", plain, "sends outstanding on one QP"},
	{"srd_max_receives", plain, "receive buffers outstanding on one QP"},
	{"max_num_qp", hex, "queue pairs"},
	{"max_qp_ous_wr", hex, "work requests outstanding on one queue"},
	{"flags", hex, "device capabilities"},
	{"max_num_sg_ent", hex, "buffers in one work request"},
	{"max_num_sg_ent_rd", hex, "buffers in one RDMA READ"},
	{"max_num_srq", hex, "shared receive queues"},
	{"max_wqe_per_srq", hex, "work requests outstanding on one SRQ"},
	{"max_srq_sentries", hex, "buffers in one SRQ work request"},
	{"srq_resize_supported", plain, "whether an SRQ can be resized"},
	{"max_num_cq", hex, "completion queues"},
	{"max_num_ent_cq", hex, "entries in one CQ"},
	{"max_num_mr", hex, "memory regions"},
	{"max_mr_size", hex, "bytes in one memory region"},
	{"max_pd_num", hex, "protection domains"},
	{"page_size_cap", hex, "mask of page sizes"},
	{"max_pkeys", hex, "partitions"},
	{"local_ca_ack_delay", hex, "log2 of the longest delay before an ACK, in units of 4.096 us"},
	{"max_qp_ous_rd_atom", hex, "READs and atomics that one QP answers at once"},
	{"max_ee_ous_rd_atom", hex, "the same for one end-to-end context"},
	{"max_res_rd_atom", hex, "READs and atomics that the adapter answers at once"},
	{"max_qp_init_rd_atom", hex, "READs and atomics that one QP has outstanding"},
	{"max_ee_init_rd_atom", hex, "the same for one end-to-end context"},
	{"atomic_cap", plain, "atomics: 0 none, 1 within the adapter, 2 global"},
	{"max_ee_num", hex, "end-to-end contexts"},
	{"max_rdd_num", hex, "reliable datagram domains"},
	{"max_mw_num", hex, "memory windows"},
	{"max_raw_ipv6_qp", hex, "raw IPv6 QPs"},
	{"max_raw_ethy_qp", hex, "raw Ethertype QPs"},
	{"max_mcast_grp_num", hex, "multicast groups"},
	{"max_mcast_qp_attach_num", hex, "QPs in one multicast group"},
	{"max_total_mcast_qp_attach_num", hex, "QPs in all multicast groups"},
	{"max_ah_num", hex, "address handles"},
	{"max_num_fmr", hex, "fast memory regions"},
	{"max_num_map_per_fmr", hex, "mappings of one fast memory region"},
}

var portLines = []line{
	{"port", plain, ""},
	{"port_state", plain, ""},
	{"phys_state", plain, ""},
	{"link_layer", plain, ""},
	{"rate", plain, ""},
	{"sm_lid", "0x%04x", ""},
	{"port_lid", "0x%04x", ""},
	{"port_lmc", hex, ""},
	{"max_mtu", plain, ""},
	{"active_mtu", plain, ""},
	{"problem", plain, ""},
}

var verbosePortLines = []line{
	{"max_msg_sz", hex, "bytes in one message"},
	{"capability_mask", "0x%08x", "port capabilities"},
	{"max_vl_num", hex, "code for the data VLs: 1 to 5 mean 1, 2, 4, 8 and 15"},
	{"bad_pkey_counter", hex, "packets dropped for their P_Key"},
	{"qkey_viol_counter", hex, "packets dropped for their Q_Key"},
	{"sm_sl", hex, "service level that reaches the subnet manager"},
	{"pkey_tbl_len", hex, "entries in the P_Key table"},
	{"gid_tbl_len", hex, "entries in the GID table"},
	{"subnet_timeout", hex, "log2 of the subnet's propagation delay, in units of 4.096 us"},
	{"initTypeReply", hex, "how the port was initialised"},
}
