// Cold caches: the twin of uverbs/bench_cold_test.go.
//
// 10,000 QPs share a CQ. One pass posts a signaled write to each, in an order
// that no prefetcher follows, and another polls their CQEs, 16 a call. Writing
// to a buffer larger than the caches comes before each pass.

enum { COLD_QPS = 10000, COLD_STEP = 7919, COLD_DEPTH = 16, COLD_SWEEP = 128 << 20 };

static struct cold_qp {
	struct ibv_qp *qp;
	uint32_t uidx;
} cold_qps[COLD_QPS];

static void sweep_caches(void)
{
	static volatile uint8_t lines[COLD_SWEEP];
	for (int i = 0; i < COLD_SWEEP; i += 64)
		lines[i]++;
}

TIMED cold_post(void)
{
	struct ibv_sge sge = { (uintptr_t)payload, 64, 1 };
	struct ibv_send_wr *bad, wr = {
		.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED, .wr.rdma = { 0x100000, 0x2222 },
	};
	for (int i = 0; i < COLD_QPS; i++) {
		wr.wr_id = i;
		MUST(!ibv_post_send(cold_qps[i].qp, &wr, &bad));
	}
}

TIMED cold_poll(struct ibv_cq *cq)
{
	struct ibv_wc wc[MAX_BATCH];
	for (int i = 0; i < COLD_QPS; i += MAX_BATCH) {
		MUST(ibv_poll_cq(cq, MAX_BATCH, wc) == MAX_BATCH);
		for (int j = 0; j < MAX_BATCH; j++)
			MUST(wc[j].wr_id == (uint64_t)(i + j) && wc[j].status == IBV_WC_SUCCESS);
	}
}

static void cold(int passes)
{
	struct rig r;
	MUST(!rig_open(&r, (struct config){ .cqes = COLD_QPS, .nolock = true }));
	for (int i = 0; i < COLD_QPS; i++) {
		struct ibv_qp_init_attr a = {
			.send_cq = r.cq, .recv_cq = r.cq, .qp_type = IBV_QPT_RC, .cap = { COLD_DEPTH, COLD_DEPTH, 1, 1, 32 },
		};
		struct cold_qp *q = &cold_qps[i * COLD_STEP % COLD_QPS];
		MUST(q->qp = ibv_create_qp(r.pd, &a));
		q->uidx = dev.qp_drv.uidx;
		for (int s = IBV_QPS_INIT; s <= IBV_QPS_RTS; s++)
			MUST(!ibv_modify_qp(q->qp, &(struct ibv_qp_attr){ .qp_state = s }, IBV_QP_STATE));
	}

	int64_t post = INT64_MAX, poll = INT64_MAX;
	for (int pass = 0; pass < passes; pass++) {
		sweep_caches();
		int64_t start = now();
		cold_post();
		int64_t posting = now() - start;
		for (int i = 0; i < COLD_QPS; i++) {
			r.uidx = cold_qps[i].uidx;
			put_cqe(&r, MLX5_CQE_REQ, MLX5_OPCODE_RDMA_WRITE, pass, 0);
		}
		sweep_caches();
		start = now();
		cold_poll(r.cq);
		int64_t polling = now() - start;
		post = posting < post ? posting : post;
		poll = polling < poll ? polling : poll;
	}
	printf("BenchmarkCold/op=post/impl=libmlx5\t%d\t%.2f ns/op\n", passes, (double)post / COLD_QPS);
	printf("BenchmarkCold/op=poll/impl=libmlx5\t%d\t%.2f ns/op\n", passes, (double)poll / COLD_QPS);
}
