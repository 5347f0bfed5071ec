package main

import (
	"cmp"
	"strings"
)

// unit is a set of headers that compile together, and what the module may use of them.
type unit struct {
	name    string
	vendor  bool // it is one driver's, and has a package of its own
	whole   bool // it is small, so names that the module does not use are written too
	headers []string
	structs []string // with the structs that they contain
	enums   []string // every enumerator that begins with one of these
	macros  []string // single macros and enumerators
}

// folder is where the unit's files go, below package abi's folder.
func (u unit) folder() string {
	if u.vendor {
		return u.name + "abi"
	}
	return ""
}

func (u unit) goPackage() string { return cmp.Or(u.folder(), "abi") }

// opaque types are kept as bytes.
var opaque = []string{"__kernel_sockaddr_storage", "sockaddr_in6"}

func each(prefix, names string) []string {
	all := strings.Fields(names)
	for i := range all {
		all[i] = prefix + all[i]
	}
	return all
}

var units = []unit{
	{
		name:    "uverbs",
		headers: each("rdma/", "ib_user_verbs.h ib_user_ioctl_cmds.h ib_user_ioctl_verbs.h rdma_user_ioctl_cmds.h rdma_user_cm.h"),
		structs: append(each("ib_uverbs_", `ioctl_hdr attr cmd_hdr ex_cmd_hdr async_event_desc comp_event_desc
			query_device query_device_resp ex_query_device ex_query_device_resp query_port query_port_resp_ex gid_entry
			alloc_pd alloc_pd_resp dealloc_pd reg_mr reg_mr_resp rereg_mr rereg_mr_resp dereg_mr
			alloc_mw alloc_mw_resp dealloc_mw create_comp_channel create_comp_channel_resp
			resize_cq resize_cq_resp req_notify_cq destroy_cq_resp wc ex_modify_cq
			qp_cap qp_attr query_qp query_qp_resp modify_qp ex_modify_qp ex_modify_qp_resp destroy_qp_resp
			post_send post_send_resp create_ah create_ah_resp destroy_ah attach_mcast detach_mcast
			modify_srq query_srq query_srq_resp destroy_srq_resp open_xrcd open_xrcd_resp open_qp create_qp_resp`),
			each("rdma_ucm_", `cmd_hdr create_id create_id_resp destroy_id destroy_id_resp bind_ip bind resolve_ip
			resolve_addr resolve_route query query_route_resp query_addr_resp query_path_resp connect listen accept reject
			disconnect init_qp_attr notify join_ip_mcast join_mcast get_event event_resp set_option migrate_id migrate_resp`)...),
		enums: strings.Fields(`UVERBS_OBJECT_ UVERBS_ATTR_F_ UVERBS_ATTR_UHW_ UVERBS_ATTR_CORE_ UVERBS_METHOD_
			UVERBS_ATTR_QUERY_PORT_ UVERBS_ATTR_GET_CONTEXT_ UVERBS_ATTR_QUERY_CONTEXT_ UVERBS_ATTR_QUERY_GID_
			UVERBS_ATTR_CREATE_CQ_ UVERBS_ATTR_CREATE_QP_ UVERBS_ATTR_CREATE_SRQ_ UVERBS_ATTR_DESTROY_ UVERBS_ATTR_QUERY_MR_
			UVERBS_ATTR_REG_DMABUF_MR_
			IB_USER_VERBS_CMD_ IB_UVERBS_ACCESS_ IB_UVERBS_QPT_ IB_UVERBS_SRQT_ IB_UVERBS_QP_CREATE_ IB_UVERBS_CQ_FLAGS_
			IB_UVERBS_PCF_ IB_UVERBS_QPF_ IB_UVERBS_DEVICE_ IB_UVERBS_WR_ RDMA_DRIVER_
			RDMA_USER_CM_CMD_ RDMA_USER_CM_QUERY_ RDMA_PS_ RDMA_OPTION_ RDMA_MC_JOIN_FLAG_ IB_PATH_`),
		macros: strings.Fields(`RDMA_VERBS_IOCTL IB_USER_VERBS_ABI_VERSION IB_USER_VERBS_CMD_FLAG_EXTENDED
			IB_USER_VERBS_EX_CMD_MODIFY_CQ UVERBS_ATTR_WRITE_CMD UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE
			IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS RDMA_USER_CM_ABI_VERSION RDMA_MAX_PRIVATE_DATA`),
	},
	{
		name:    "mlx5",
		vendor:  true,
		headers: each("rdma/", "mlx5-abi.h mlx5_user_ioctl_cmds.h mlx5_user_ioctl_verbs.h"),
		structs: each("mlx5_ib_", `alloc_ucontext_req_v2 alloc_ucontext_resp alloc_pd_resp query_device_resp
			create_cq create_cq_resp resize_cq create_srq create_srq_resp create_qp create_qp_resp
			modify_qp modify_qp_resp alloc_mw create_ah_resp clock_info`),
		enums: strings.Fields(`MLX5_QP_FLAG_ MLX5_LIB_CAP_ MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ MLX5_USER_CMDS_SUPP_UHW_
			MLX5_IB_CREATE_CQ_FLAGS_ MLX5_IB_MMAP_ MLX5_IB_ATTR_UAR_OBJ_ MLX5_IB_METHOD_UAR_OBJ_ MLX5_IB_UAPI_UAR_ALLOC_TYPE_
			MLX5_IB_OBJECT_DEVX MLX5_IB_METHOD_DEVX_ MLX5_IB_ATTR_DEVX_ MLX5_IB_UAPI_DEVX_`),
		macros: strings.Fields(`MLX5_IB_UVERBS_ABI_VERSION MLX5_IB_OBJECT_UAR MLX5_IB_ALLOC_UCTX_DEVX MLX5_SRQ_FLAG_SIGNATURE`),
	},
	{
		name:    "rxe",
		vendor:  true,
		headers: []string{"rdma/rdma_user_rxe.h"},
		structs: each("rxe_", `queue_buf sge send_wqe recv_wqe create_ah_resp create_cq_resp resize_cq_resp create_qp_resp create_srq_resp`),
		macros:  []string{"RXE_NETWORK_TYPE_IPV4", "RXE_NETWORK_TYPE_IPV6"},
	},
	{
		name:    "efa",
		vendor:  true,
		whole:   true,
		headers: []string{"rdma/efa-abi.h"},
		structs: each("efa_ibv_", `alloc_ucontext_cmd alloc_ucontext_resp alloc_pd_resp create_cq create_cq_resp
			create_qp create_qp_resp create_ah_resp ex_query_device_resp`),
		enums:  each("EFA_", "ALLOC_UCONTEXT_CMD_ USER_CMDS_SUPP_UDATA_ CREATE_CQ_ QP_DRIVER_TYPE_ QUERY_DEVICE_CAPS_"),
		macros: []string{"EFA_UVERBS_ABI_VERSION"},
	},
	{
		name:    "umad",
		headers: []string{"rdma/ib_user_mad.h"},
		structs: each("ib_user_mad_", "hdr reg_req reg_req2"),
		macros:  each("IB_USER_MAD_", "ABI_VERSION REGISTER_AGENT UNREGISTER_AGENT ENABLE_PKEY REGISTER_AGENT2 USER_RMPP"),
	},
	{
		name:    "netlink",
		headers: []string{"rdma/rdma_netlink.h"},
		enums:   strings.Fields(`RDMA_NLDEV_CMD_ RDMA_NLDEV_ATTR_ RDMA_NLDEV_SYS_ATTR_`),
		macros:  []string{"RDMA_NL_NLDEV"},
	},
	{
		// The kernel's uapi headers leave these numbers to libibverbs and librdmacm.
		name:    "verbs",
		headers: []string{"infiniband/verbs.h", "rdma/rdma_cma.h"},
		enums:   strings.Fields(`IBV_EVENT_ IBV_WC_ IBV_QPS_ IBV_SEND_ IBV_REREG_MR_CHANGE_ IBV_MW_TYPE_ RDMA_CM_EVENT_`),
		macros: append(each("IBV_QP_", `STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU
			TIMEOUT RETRY_CNT RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC
			PATH_MIG_STATE CAP DEST_QPN RATE_LIMIT`), "IBV_SRQ_MAX_WR", "IBV_SRQ_LIMIT"),
	},
}
