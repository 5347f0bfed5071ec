// A ConnectX that does nothing.
#include "../nulldevice/common.h"
#include "../nulldevice/libc.h"

#include <infiniband/mlx5dv.h>
#include <rdma/mlx5-abi.h>

enum {
	QPN = 0x12a4c7, CQN = 0x0b0c0d, SRQN = 0x00e1f2,
	BLOCK = 64, // a send WQE is a whole number of 64-byte blocks
	// Limits modelled on a ConnectX-6; they were not read from an adapter.
	BF_REG_SIZE = 512, MAX_SQ_DESC = 1024, MAX_RQ_DESC = 512, MAX_WQES = 32768,
	// Of 16 static registers libmlx5 treats the top four as one QP's own
	// (no lock) and those below as shared between QPs (spin lock).
	BFREG_OWN = 24, BFREG_SHARED = 4,
};

static struct {
	int event_fd;
	uint32_t handles, bfreg;
	// The latest command of each kind, as the library sent it.
	struct mlx5_ib_alloc_ucontext_req_v2 ctx_drv;
	struct ib_uverbs_create_qp qp;
	struct mlx5_ib_create_qp qp_drv;
	struct ib_uverbs_create_cq cq;
	struct mlx5_ib_create_cq cq_drv;
	struct ib_uverbs_create_srq srq;
	struct mlx5_ib_create_srq srq_drv;
} dev = { .event_fd = -1 };

static void describe_device(struct ib_uverbs_query_device_resp *r)
{
	*r = (struct ib_uverbs_query_device_resp){
		.vendor_id = 0x02c9, .vendor_part_id = 4123, .max_mr_size = UINT64_MAX,
		.max_qp = 1 << 18, .max_qp_wr = MAX_WQES, .max_sge = 30, .max_sge_rd = 30,
		.max_cq = 1 << 24, .max_cqe = (1 << 22) - 1, .max_mr = 1 << 24, .max_pd = 1 << 23,
		.max_qp_rd_atom = 16, .max_qp_init_rd_atom = 16, .atomic_cap = IBV_ATOMIC_HCA,
		.max_srq = 1 << 23, .max_srq_wr = MAX_WQES - 1, .max_srq_sge = 31,
		.max_pkeys = 128, .phys_port_cnt = 1,
	};
}

static int command(const void *buf)
{
	const struct ib_uverbs_cmd_hdr *h = buf;
	const void *in = h + 1;
	void *out = NULL;

	if (h->command == (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE)) {
		struct ib_uverbs_ex_query_device_resp *r =
			(void *)(uintptr_t)((const struct ib_uverbs_ex_cmd_hdr *)in)->response;
		describe_device(&r->base);
		r->response_length = h->out_words * 8;
		return 0;
	}
	if (h->command == (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_MODIFY_QP))
		return 0;
	if (h->command & IB_USER_VERBS_CMD_FLAG_EXTENDED)
		return EOPNOTSUPP;
	if (h->out_words) {
		out = (void *)(uintptr_t)*(const uint64_t *)in;
		memset(out, 0, h->out_words * 4);
	}

	switch (h->command) {
	case IB_USER_VERBS_CMD_GET_CONTEXT: {
		struct ib_uverbs_get_context_resp *r = out;
		memcpy(&dev.ctx_drv, (const struct ib_uverbs_get_context *)in + 1, sizeof dev.ctx_drv);
		r->async_fd = eventfd(0, EFD_CLOEXEC);
		r->num_comp_vectors = 1;
		struct mlx5_ib_alloc_ucontext_resp d = {
			.qp_tab_size = 1 << 18, .bf_reg_size = BF_REG_SIZE, .tot_bfregs = 16,
			.cache_line_size = 64, .max_sq_desc_sz = MAX_SQ_DESC,
			.max_rq_desc_sz = MAX_RQ_DESC, .max_send_wqebb = MAX_WQES,
			.max_recv_wr = MAX_WQES, .max_srq_recv_wr = MAX_WQES, .num_ports = 1,
			.response_length = sizeof d, .cqe_version = 1, .log_uar_size = 12,
			.num_uars_per_page = 1, .cmds_supp_uhw = MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE,
		};
		size_t room = h->out_words * 4 - sizeof *r;
		memcpy(r + 1, &d, room < sizeof d ? room : sizeof d);
		return 0;
	}
	case IB_USER_VERBS_CMD_QUERY_DEVICE:
		describe_device(out);
		return 0;
	case IB_USER_VERBS_CMD_QUERY_PORT:
		*(struct ib_uverbs_query_port_resp *)out = (struct ib_uverbs_query_port_resp){
			.state = IBV_PORT_ACTIVE, .phys_state = 5, .lid = 1, .sm_lid = 1,
			.max_mtu = IBV_MTU_4096, .active_mtu = IBV_MTU_4096, .max_msg_sz = 1 << 30,
			.gid_tbl_len = 8, .pkey_tbl_len = 128, .link_layer = IBV_LINK_LAYER_INFINIBAND,
		};
		return 0;
	case IB_USER_VERBS_CMD_ALLOC_PD:
	case IB_USER_VERBS_CMD_CREATE_AH: // libmlx5 sends this for Ethernet ports only
		*(uint32_t *)out = ++dev.handles;
		return 0;
	case IB_USER_VERBS_CMD_REG_MR: {
		struct ib_uverbs_reg_mr_resp *r = out;
		r->mr_handle = ++dev.handles;
		r->lkey = r->rkey = 0x00181c00 + dev.handles;
		return 0;
	}
	case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: {
		int p[2];
		if (pipe2(p, O_CLOEXEC))
			return errno;
		((struct ib_uverbs_create_comp_channel_resp *)out)->fd = p[0];
		dev.event_fd = p[1];
		return 0;
	}
	case IB_USER_VERBS_CMD_CREATE_CQ: {
		struct ib_uverbs_create_cq_resp *r = out;
		memcpy(&dev.cq, in, sizeof dev.cq);
		memcpy(&dev.cq_drv, in + sizeof dev.cq, sizeof dev.cq_drv);
		r->cq_handle = ++dev.handles;
		r->cqe = dev.cq.cqe;
		((struct mlx5_ib_create_cq_resp *)(r + 1))->cqn = CQN;
		return 0;
	}
	case IB_USER_VERBS_CMD_CREATE_QP: {
		struct ib_uverbs_create_qp_resp *r = out;
		memcpy(&dev.qp, in, sizeof dev.qp);
		memcpy(&dev.qp_drv, in + sizeof dev.qp, sizeof dev.qp_drv);
		*r = (struct ib_uverbs_create_qp_resp){
			.qp_handle = ++dev.handles, .qpn = QPN,
			.max_send_wr = dev.qp.max_send_wr, .max_recv_wr = dev.qp.max_recv_wr,
			.max_send_sge = dev.qp.max_send_sge, .max_recv_sge = dev.qp.max_recv_sge,
			.max_inline_data = dev.qp.max_inline_data,
		};
		memcpy(r + 1, &dev.bfreg, sizeof dev.bfreg); // bfreg_index comes first
		return 0;
	}
	case IB_USER_VERBS_CMD_CREATE_SRQ: {
		struct ib_uverbs_create_srq_resp *r = out;
		memcpy(&dev.srq, in, sizeof dev.srq);
		memcpy(&dev.srq_drv, in + sizeof dev.srq, sizeof dev.srq_drv);
		r->srq_handle = ++dev.handles;
		r->max_wr = dev.srq.max_wr;
		r->max_sge = dev.srq.max_sge;
		r->srqn = ((struct mlx5_ib_create_srq_resp *)(r + 1))->srqn = SRQN;
		return 0;
	}
	case IB_USER_VERBS_CMD_MODIFY_QP:
	case IB_USER_VERBS_CMD_DESTROY_QP:
	case IB_USER_VERBS_CMD_DESTROY_SRQ:
	case IB_USER_VERBS_CMD_DESTROY_CQ:
	case IB_USER_VERBS_CMD_DESTROY_AH:
	case IB_USER_VERBS_CMD_DEREG_MR:
	case IB_USER_VERBS_CMD_DEALLOC_PD:
		return 0;
	}
	return EOPNOTSUPP;
}

static struct ibv_device *null_device(void)
{
	setenv("MLX5_DEBUG_FILE", "/dev/null", 1); // libmlx5 logs error CQEs
	setenv("MLX5_STALL_CQ_POLL", "0", 1);
	return list_device("1: CA", "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00");
}
