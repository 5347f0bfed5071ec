// A rig is a fresh context with one CQ, one QP and perhaps an SRQ.

enum queue { SQ, RQ, SRQ };
enum bf { BF_ON, BF_OFF, BF_SHARED };

struct config {
	enum ibv_qp_type type; // 0: no QP
	struct ibv_qp_cap cap;
	struct ibv_srq_attr srq; // max_wr 0: no SRQ
	int cqes, cqe_size, decoys; // decoys: QPs made first, to move the user index
	bool new_api, nolock, sig_all, channel;
	enum bf bf;
};

struct rig {
	struct config c; // cap and srq hold what was granted
	struct ibv_context *ctx;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_cq_ex *cqx;
	struct ibv_srq *srq;
	struct ibv_qp *qp, *decoy[4];
	struct ibv_qp_ex *qpx;
	struct ibv_ah *ah;
	struct mlx5dv_qp dq;
	struct mlx5dv_cq dc;
	struct mlx5dv_srq ds;
	uint32_t uidx;
	uint32_t cq_pi, srq_next; // the adapter's side: CQEs written, next SRQ WQE
};

// rig_open returns the errno with which libmlx5 refused a queue, or 0.
static int rig_open(struct rig *r, struct config c)
{
	*r = (struct rig){ .c = c };
	struct ibv_device *d = null_device();
	setenv("MLX5_SINGLE_THREADED", c.nolock ? "1" : "0", 1);
	setenv("MLX5_SHUT_UP_BF", c.bf == BF_OFF ? "1" : "0", 1);
	dev.bfreg = c.bf == BF_SHARED ? BFREG_SHARED : BFREG_OWN;
	MUST(r->ctx = ibv_open_device(d));
	MUST(r->pd = ibv_alloc_pd(r->ctx));
	MUST(r->ah = ibv_create_ah(r->pd, &(struct ibv_ah_attr){ .dlid = 2, .port_num = 1 }));
	if (c.channel)
		MUST(r->channel = ibv_create_comp_channel(r->ctx));

	struct ibv_cq_init_attr_ex ca = {
		.cqe = c.cqes, .channel = r->channel, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
	};
	struct mlx5dv_cq_init_attr cd = {
		.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = c.cqe_size ?: 64,
	};
	if (c.nolock) {
		ca.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
		ca.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED;
	}
	if (!c.new_api && !c.cqe_size)
		r->cq = ibv_create_cq(r->ctx, c.cqes, NULL, r->channel, 0);
	else if ((r->cqx = mlx5dv_create_cq(r->ctx, &ca, &cd)))
		r->cq = ibv_cq_ex_to_cq(r->cqx);
	if (!r->cq)
		return errno;
	MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .cq = { r->cq, &r->dc } }, MLX5DV_OBJ_CQ));

	if (c.srq.max_wr) {
		struct ibv_srq_init_attr sa = { .attr = c.srq };
		if (!(r->srq = ibv_create_srq(r->pd, &sa)))
			return errno;
		r->c.srq = sa.attr;
		MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .srq = { r->srq, &r->ds } }, MLX5DV_OBJ_SRQ));
	}
	if (!c.type)
		return 0;

	struct ibv_qp_init_attr_ex qa = {
		.send_cq = r->cq, .recv_cq = r->cq, .srq = r->srq, .cap = c.cap, .qp_type = c.type,
		.sq_sig_all = c.sig_all, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = r->pd,
	};
	if (c.new_api) { // enough operations to get the classic API's ring geometry
		qa.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
		qa.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
		if (c.type != IBV_QPT_UD)
			qa.send_ops_flags |= IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_LOCAL_INV |
				IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
		if (c.type == IBV_QPT_RC)
			qa.send_ops_flags |= IBV_QP_EX_WITH_RDMA_READ |
				IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
	}
	for (int i = 0; i < c.decoys; i++) {
		struct ibv_qp_init_attr_ex copy = qa;
		MUST(r->decoy[i] = ibv_create_qp_ex(r->ctx, &copy));
	}
	if (!(r->qp = ibv_create_qp_ex(r->ctx, &qa)))
		return errno;
	r->c.cap = qa.cap;
	r->uidx = dev.qp_drv.uidx;
	if (c.new_api)
		MUST(r->qpx = ibv_qp_to_qp_ex(r->qp));
	for (int s = IBV_QPS_INIT; s <= IBV_QPS_RTS; s++) // only the state matters to the library
		MUST(!ibv_modify_qp(r->qp, &(struct ibv_qp_attr){ .qp_state = s }, IBV_QP_STATE));
	MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){ .qp = { r->qp, &r->dq } }, MLX5DV_OBJ_QP));
	return 0;
}

static void rig_close(struct rig *r)
{
	MUST(!r->qp || !ibv_destroy_qp(r->qp));
	for (int i = 0; i < LEN(r->decoy); i++)
		MUST(!r->decoy[i] || !ibv_destroy_qp(r->decoy[i]));
	MUST(!r->srq || !ibv_destroy_srq(r->srq));
	MUST(!r->cq || !ibv_destroy_cq(r->cq));
	MUST(!r->channel || (!ibv_destroy_comp_channel(r->channel) && !close(dev.event_fd)));
	MUST(!ibv_destroy_ah(r->ah) && !ibv_dealloc_pd(r->pd) && !ibv_close_device(r->ctx));
	device_fd = -1;
}

// put_cqe writes the next CQE as the adapter would, and returns its last 64 bytes.
static struct mlx5_cqe64 *put_cqe(struct rig *r, int opcode, int wqe_opcode, uint16_t counter, uint32_t bytes)
{
	void *slot = r->dc.buf + (r->cq_pi & (r->dc.cqe_cnt - 1)) * r->dc.cqe_size;
	struct mlx5_cqe64 *e = slot + r->dc.cqe_size - sizeof *e;
	memset(slot, 0, r->dc.cqe_size);
	e->srqn_uidx = htobe32(r->uidx);
	e->byte_cnt = htobe32(bytes);
	e->sop_drop_qpn = htobe32((uint32_t)wqe_opcode << 24 | QPN);
	e->wqe_counter = htobe16(counter);
	e->op_own = opcode << 4 | !!(r->cq_pi++ & r->dc.cqe_cnt);
	return e;
}

static uint16_t sq_pi(struct rig *r) { return be32toh(r->dq.dbrec[MLX5_SND_DBR]); }
static uint16_t rq_pi(struct rig *r) { return be32toh(r->dq.dbrec[MLX5_RCV_DBR]); }

// srq_pop consumes an SRQ WQE by following the list, and returns its index.
static uint16_t srq_pop(struct rig *r)
{
	uint16_t i = r->srq_next;
	struct mlx5_wqe_srq_next_seg *w = r->ds.buf + i * r->ds.stride;
	r->srq_next = be16toh(w->next_wqe_index);
	return i;
}

static int post_recv(struct rig *r, struct ibv_recv_wr *wr)
{
	struct ibv_recv_wr *bad;
	return r->srq ? ibv_post_srq_recv(r->srq, wr, &bad) : ibv_post_recv(r->qp, wr, &bad);
}

// post_and_complete posts one single-block request and writes its CQE.
static void post_and_complete(struct rig *r, enum queue q, uint64_t id)
{
	struct ibv_sge sge = { 0x1000, 64, 1 };
	if (q == SQ) {
		struct ibv_send_wr *bad, wr = {
			.wr_id = id, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED, .wr.ud.ah = r->ah,
		};
		MUST(!ibv_post_send(r->qp, &wr, &bad));
		put_cqe(r, MLX5_CQE_REQ, MLX5_OPCODE_SEND, sq_pi(r) - 1, 0);
	} else {
		MUST(!post_recv(r, &(struct ibv_recv_wr){ .wr_id = id, .sg_list = &sge, .num_sge = 1 }));
		put_cqe(r, MLX5_CQE_RESP_SEND, 0, q == SRQ ? srq_pop(r) : rq_pi(r) - 1, 64);
	}
}

static void drain(struct rig *r, int n)
{
	struct ibv_wc wc;
	while (n--)
		MUST(ibv_poll_cq(r->cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS);
}

// advance moves a queue's producer index and the CQ's consumer index by n.
static void advance(struct rig *r, enum queue q, int n)
{
	while (n--) {
		post_and_complete(r, q, 0);
		drain(r, 1);
	}
}
