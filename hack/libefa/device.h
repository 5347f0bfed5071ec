// An EFA that does nothing. uverbs/efa_null_test.go has the same one in Go.
#include "../nulldevice/common.h"
#include "../nulldevice/libc.h"

#include <infiniband/efadv.h>
#include <rdma/efa-abi.h>

enum {
	QPN = 0x1c7, AH = 0x2b3, WQE = 64, DESCRIPTOR = 16, CQE = 32,
	// Every capability of Linux 6.12 but unsolicited writes.
	CAPABILITIES = 0x3f,
	// Where things lie in their pages.
	CQ_BELL_AT = 0x10, RQ_BELL_AT = 0x20, SQ_BELL_AT = 0x30, LLQ_AT = 0x800,
};

enum page { CQ_RING = 1, CQ_BELL, RQ_RING, RQ_BELL, LLQ, SQ_BELL };

static struct {
	struct model { unsigned sub_cqs, max_batch, least_sends; } model;
	int event_fd;
	uint32_t handles, cq_depth;
	struct efa_ibv_create_qp qp; // as the library sent it
} dev;

static const struct ib_uverbs_query_device_resp limits = {
	.vendor_id = 0x1d0f, .vendor_part_id = 0xefa1, .max_qp = 256, .max_qp_wr = 4096, .max_sge = 2, .max_sge_rd = 1,
	.max_cq = 512, .max_cqe = 32768, .max_mr = 1 << 18, .max_pd = 256, .max_ah = 1024, .max_pkeys = 1, .phys_port_cnt = 1,
};

static void create_cq(uint32_t depth, const struct efa_ibv_create_cq *in, struct ib_uverbs_create_cq_resp *out, void *private)
{
	MUST(in->cq_entry_size == CQE && in->num_sub_cqs == dev.model.sub_cqs);
	out->cq_handle = ++dev.handles;
	out->cqe = dev.cq_depth = depth;
	*(struct efa_ibv_create_cq_resp *)private = (struct efa_ibv_create_cq_resp){
		.comp_mask = EFA_CREATE_CQ_RESP_DB_OFF, .q_mmap_key = CQ_RING * PAGE, .q_mmap_size = depth * in->num_sub_cqs * CQE,
		.db_mmap_key = CQ_BELL * PAGE, .db_off = CQ_BELL_AT,
	};
}

static void create_qp(const struct ib_uverbs_create_qp *in, struct ib_uverbs_create_qp_resp *out)
{
	memcpy(&dev.qp, in + 1, sizeof dev.qp);
	*out = (struct ib_uverbs_create_qp_resp){
		.qp_handle = ++dev.handles, .qpn = QPN, .max_send_wr = in->max_send_wr, .max_recv_wr = in->max_recv_wr,
		.max_send_sge = in->max_send_sge, .max_recv_sge = in->max_recv_sge, .max_inline_data = in->max_inline_data,
	};
	*(struct efa_ibv_create_qp_resp *)(out + 1) = (struct efa_ibv_create_qp_resp){
		.rq_mmap_key = RQ_RING * PAGE, .rq_mmap_size = dev.qp.rq_ring_size, .rq_db_mmap_key = RQ_BELL * PAGE, .rq_db_offset = RQ_BELL_AT,
		.llq_desc_mmap_key = LLQ * PAGE, .llq_desc_offset = LLQ_AT, .sq_db_mmap_key = SQ_BELL * PAGE, .sq_db_offset = SQ_BELL_AT,
		.recv_sub_cq_idx = dev.model.sub_cqs - 1,
	};
}

static int extended_command(const struct ib_uverbs_cmd_hdr *h)
{
	const struct ib_uverbs_ex_cmd_hdr *ex = (const void *)(h + 1);
	const void *in = ex + 1;
	void *out = (void *)(uintptr_t)ex->response;
	switch (h->command & ~IB_USER_VERBS_CMD_FLAG_EXTENDED) {
	case IB_USER_VERBS_EX_CMD_QUERY_DEVICE:
		*(struct ib_uverbs_query_device_resp *)out = limits;
		((struct ib_uverbs_ex_query_device_resp *)out)->response_length = h->out_words * 8;
		*(struct efa_ibv_ex_query_device_resp *)(out + h->out_words * 8) = (struct efa_ibv_ex_query_device_resp){
			.max_sq_wr = 4096, .max_rq_wr = 32768, .max_sq_sge = 2, .max_rq_sge = 3, .max_rdma_size = 1 << 30, .device_caps = CAPABILITIES,
		};
		return 0;
	case IB_USER_VERBS_EX_CMD_CREATE_CQ:
		create_cq(((const struct ib_uverbs_ex_create_cq *)in)->cqe, in + h->in_words * 8, out, out + h->out_words * 8);
		return 0;
	}
	return EOPNOTSUPP;
}

static int command(const void *buf)
{
	const struct ib_uverbs_cmd_hdr *h = buf;
	const void *in = h + 1;
	void *out = NULL;
	if (h->command & IB_USER_VERBS_CMD_FLAG_EXTENDED)
		return extended_command(h);
	if (h->out_words) {
		out = (void *)(uintptr_t)*(const uint64_t *)in;
		memset(out, 0, h->out_words * 4);
	}

	switch (h->command) {
	case IB_USER_VERBS_CMD_GET_CONTEXT: {
		struct ib_uverbs_get_context_resp *r = out;
		r->async_fd = eventfd(0, EFD_CLOEXEC);
		r->num_comp_vectors = 1;
		*(struct efa_ibv_alloc_ucontext_resp *)(r + 1) = (struct efa_ibv_alloc_ucontext_resp){
			.cmds_supp_udata_mask = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
			.inline_buf_size = 32, .max_llq_size = 4096 * WQE,
			.sub_cqs_per_cq = dev.model.sub_cqs, .max_tx_batch = dev.model.max_batch, .min_sq_wr = dev.model.least_sends,
		};
		return 0;
	}
	case IB_USER_VERBS_CMD_ALLOC_PD:
		*(uint32_t *)out = ++dev.handles;
		return 0;
	case IB_USER_VERBS_CMD_CREATE_AH:
		*(uint32_t *)out = ++dev.handles;
		// The private part follows a response of four bytes, with no padding.
		((struct efa_ibv_create_ah_resp *)(out + sizeof(struct ib_uverbs_create_ah_resp)))->efa_address_handle = AH;
		return 0;
	case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: {
		int p[2];
		MUST(!pipe2(p, O_CLOEXEC));
		((struct ib_uverbs_create_comp_channel_resp *)out)->fd = p[0];
		dev.event_fd = p[1];
		return 0;
	}
	case IB_USER_VERBS_CMD_CREATE_CQ: {
		const struct ib_uverbs_create_cq *c = in;
		create_cq(c->cqe, (const void *)(c + 1), out, (struct ib_uverbs_create_cq_resp *)out + 1);
		return 0;
	}
	case IB_USER_VERBS_CMD_CREATE_QP:
		create_qp(in, out);
		return 0;
	case IB_USER_VERBS_CMD_QUERY_PORT:
	case IB_USER_VERBS_CMD_MODIFY_QP:
		return 0;
	}
	return EOPNOTSUPP;
}
