// One QP with one CQ on the null device, and the adapter's side of their rings.
// Nothing is closed, since the process is short.

enum { MAX_SUB_CQS = 4 };

struct config {
	struct model model;
	unsigned ud, sends, recvs, recv_buffers, cq_depth;
};

struct rig {
	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *cqx;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_qp_ex *qpx;
	struct ibv_ah *ah;
	struct ibv_qp_cap cap;
	uint32_t produced[MAX_SUB_CQS];
};

static void rig_open(struct rig *r, struct config c)
{
	*r = (struct rig){};
	MUST(c.model.sub_cqs <= MAX_SUB_CQS);
	dev.model = c.model;
	struct ibv_context *context = ibv_open_device(list_device("7: unspecified", "pci:v00001D0Fd0000EFA1sv00001D0Fsd0000EFA1bc02sc00i00"));
	MUST(context);
	struct ibv_pd *pd = ibv_alloc_pd(context);
	MUST(pd && (r->channel = ibv_create_comp_channel(context)));
	struct ibv_cq_init_attr_ex cq = { .cqe = c.cq_depth, .channel = r->channel, .wc_flags = IBV_WC_STANDARD_FLAGS };
	MUST(r->cqx = ibv_create_cq_ex(context, &cq));
	r->cq = ibv_cq_ex_to_cq(r->cqx);

	struct ibv_qp_init_attr_ex qp = {
		.send_cq = r->cq, .recv_cq = r->cq, .cap = { c.sends, c.recvs, 2, c.recv_buffers, 32 }, .sq_sig_all = 1,
		.qp_type = c.ud ? IBV_QPT_UD : IBV_QPT_DRIVER, .pd = pd, .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
			(c.ud ? 0 : IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM),
	};
	struct efadv_qp_init_attr srd = { .driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD };
	MUST(r->qp = c.ud ? ibv_create_qp_ex(context, &qp) : efadv_create_qp_ex(context, &qp, &srd, sizeof srd));
	r->qpx = ibv_qp_to_qp_ex(r->qp);
	r->cap = qp.cap;
	MUST(!ibv_modify_qp(r->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS }, IBV_QP_STATE));
	MUST(r->ah = ibv_create_ah(pd, &(struct ibv_ah_attr){ .is_global = 1, .port_num = 1 }));
}

static uint32_t bell(enum page page)
{
	return *(volatile uint32_t *)(mapped[page] + (page == CQ_BELL ? CQ_BELL_AT : page == RQ_BELL ? RQ_BELL_AT : SQ_BELL_AT));
}

static uint8_t *wqe_at(uint32_t index) { return mapped[LLQ] + LLQ_AT + index * WQE % dev.qp.sq_ring_size; }
static uint8_t *descriptor_at(uint32_t index) { return mapped[RQ_RING] + index * DESCRIPTOR % dev.qp.rq_ring_size; }

// put_cqe adds the request's number and the phase to an entry, and writes it to a sub-CQ.
static void put_cqe(struct rig *r, unsigned sub, const uint8_t entry[CQE], const uint8_t number[2])
{
	uint32_t index = r->produced[sub]++;
	uint8_t *cqe = mapped[CQ_RING] + (sub * dev.cq_depth + index % dev.cq_depth) * CQE;
	memcpy(cqe, entry, CQE);
	memcpy(cqe, number, 2);
	cqe[3] |= ~(index / dev.cq_depth) & 1;
}
