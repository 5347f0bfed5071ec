// Bench, by the method of ../libmlx5/bench.h: the result is the fastest window
// of 1024 operations, less an empty one. The QP is SRD, the device has two sub-CQs and
// takes 16 WQEs with one doorbell, and every ring has 1024 entries.
//
// impl: classic is ibv_post_* and ibv_poll_cq, ex is ibv_wr_* and ibv_start_poll.
// Both take libefa's spin locks, which release 56 has no way to leave out.

enum { WINDOW = 1024, MAX_BATCH = 16 };
enum op { SEND, INLINE32, WRITE, READ, RECV, POLL_SEND, POLL_RECV, POLL_EMPTY };

static const char *const op_names[] = {
	"PostSend/op=send", "PostSend/op=inline32", "PostSend/op=write", "PostSend/op=read", "PostRecv/op=recv",
	"PollCQ/op=send", "PollCQ/op=recv", "PollCQ/op=empty",
};

struct bench {
	struct rig r;
	enum op op;
	int batch;
	struct ibv_sge sge[MAX_BATCH];
	struct ibv_send_wr send[MAX_BATCH];
	struct ibv_recv_wr recv[MAX_BATCH];
};

static _Alignas(PAGE) uint8_t payload[PAGE];

static inline uintptr_t payload_at(int i) { return (uintptr_t)payload + (i & 63) * 64; }

static inline int64_t now(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

#define TIMED static __attribute__((noinline)) void

TIMED timed_post_send(struct bench *b)
{
	struct ibv_send_wr *bad;
	for (int i = 0, n = b->batch; i < WINDOW;) {
		for (int j = 0; j < n; j++, i++) {
			b->send[j].wr_id = i;
			b->sge[j].addr = payload_at(i);
		}
		MUST(!ibv_post_send(b->r.qp, b->send, &bad));
	}
}

// op is a constant at each call, so each loop below compiles without the tests.
static inline __attribute__((always_inline)) void wr_loop(struct bench *b, enum op op)
{
	struct ibv_qp_ex *q = b->r.qpx;
	for (int i = 0, n = b->batch; i < WINDOW;) {
		ibv_wr_start(q);
		for (int j = 0; j < n; j++, i++) {
			q->wr_id = i;
			if (op == WRITE)
				ibv_wr_rdma_write(q, 0x2222, 0x100000);
			else if (op == READ)
				ibv_wr_rdma_read(q, 0x2222, 0x100000);
			else
				ibv_wr_send(q);
			ibv_wr_set_ud_addr(q, b->r.ah, 0x48, 0x11111111);
			if (op == INLINE32)
				ibv_wr_set_inline_data(q, (void *)payload_at(i), 32);
			else
				ibv_wr_set_sge(q, 1, payload_at(i), 64);
		}
		MUST(!ibv_wr_complete(q));
	}
}

TIMED timed_wr(struct bench *b)
{
	switch (b->op) {
	case SEND: wr_loop(b, SEND); break;
	case INLINE32: wr_loop(b, INLINE32); break;
	case WRITE: wr_loop(b, WRITE); break;
	default: wr_loop(b, READ);
	}
}

TIMED timed_post_recv(struct bench *b)
{
	struct ibv_recv_wr *bad;
	for (int i = 0, n = b->batch; i < WINDOW;) {
		for (int j = 0; j < n; j++, i++) {
			b->recv[j].wr_id = i;
			b->sge[j].addr = payload_at(i);
		}
		MUST(!ibv_post_recv(b->r.qp, b->recv, &bad));
	}
}

static bool of_recvs(struct bench *b) { return b->op == RECV || b->op == POLL_RECV; }

// poll_sum is what the fields read in one window must add up to.
static uint64_t poll_sum(bool recv) { return WINDOW * (WINDOW - 1) / 2 + (recv ? WINDOW * (IBV_WC_RECV + 64) : 0); }

TIMED timed_poll_cq(struct bench *b)
{
	struct ibv_wc wc[MAX_BATCH];
	bool recv = of_recvs(b);
	uint64_t sum = 0;
	for (int i = 0, n = b->batch; i < WINDOW; i += n) {
		MUST(ibv_poll_cq(b->r.cq, n, wc) == n);
		for (int j = 0; j < n; j++)
			sum += wc[j].wr_id + wc[j].status + wc[j].opcode + (recv ? wc[j].byte_len : 0);
	}
	MUST(sum == poll_sum(recv));
}

TIMED timed_start_poll(struct bench *b)
{
	struct ibv_cq_ex *c = b->r.cqx;
	struct ibv_poll_cq_attr attr = {};
	bool recv = of_recvs(b);
	uint64_t sum = 0;
	for (int i = 0, n = b->batch; i < WINDOW; i += n) {
		for (int j = 0; j < n; j++) {
			MUST(!(j ? ibv_next_poll(c) : ibv_start_poll(c, &attr)));
			sum += c->wr_id + c->status + ibv_wc_read_opcode(c) + (recv ? ibv_wc_read_byte_len(c) : 0);
		}
		ibv_end_poll(c);
	}
	MUST(sum == poll_sum(recv));
}

TIMED timed_poll_nothing(struct bench *b)
{
	struct ibv_wc wc;
	for (int i = 0; i < WINDOW; i++)
		MUST(ibv_poll_cq(b->r.cq, 1, &wc) == 0);
}

TIMED timed_start_poll_nothing(struct bench *b)
{
	struct ibv_poll_cq_attr attr = {};
	for (int i = 0; i < WINDOW; i++)
		MUST(ibv_start_poll(b->r.cqx, &attr) == ENOENT);
}

// complete_window writes a CQE for each request of the last window, which fills its ring.
static void complete_window(struct bench *b)
{
	bool recv = of_recvs(b);
	const uint8_t entry[CQE] = { [3] = recv ? 4 : 2, [4] = QPN & 0xff, [5] = QPN >> 8, [6] = recv ? 64 : 0 };
	for (int i = 0; i < WINDOW; i++)
		put_cqe(&b->r, recv, entry, recv ? descriptor_at(i) + 8 : wqe_at(i));
}

static void bench_one(enum op op, int batch, bool ex, int windows)
{
	static struct bench b;
	b = (struct bench){ .op = op, .batch = batch };
	rig_open(&b.r, (struct config){ { 2, 16, 32 }, .sends = WINDOW, .recvs = WINDOW, .recv_buffers = 1, .cq_depth = WINDOW });
	for (int j = 0; j < batch; j++) {
		bool last = j == batch - 1;
		b.sge[j] = (struct ibv_sge){ 0, op == INLINE32 ? 32 : 64, 1 };
		b.recv[j] = (struct ibv_recv_wr){ 0, last ? NULL : &b.recv[j + 1], &b.sge[j], 1 };
		b.send[j] = (struct ibv_send_wr){
			.next = last ? NULL : &b.send[j + 1], .sg_list = &b.sge[j], .num_sge = 1, .opcode = IBV_WR_SEND,
			.send_flags = op == INLINE32 ? IBV_SEND_INLINE : 0, .wr.ud = { b.r.ah, 0x48, 0x11111111 },
		};
	}
	void (*post)(struct bench *) = of_recvs(&b) ? timed_post_recv : ex && op <= READ ? timed_wr : timed_post_send;
	void (*poll)(struct bench *) = ex ? timed_start_poll : timed_poll_cq;
	void (*timed)(struct bench *) = op <= RECV ? post : op != POLL_EMPTY ? poll : ex ? timed_start_poll_nothing : timed_poll_nothing;

	int64_t best = INT64_MAX, empty = INT64_MAX;
	for (int w = 0; w < windows; w++) {
		if (timed == poll) {
			post(&b);
			complete_window(&b);
		}
		int64_t t0 = now(), t1 = now();
		timed(&b);
		int64_t t2 = now();
		if (timed == post) {
			complete_window(&b);
			poll(&b);
		}
		if (t1 - t0 < empty)
			empty = t1 - t0;
		if (t2 - t1 < best)
			best = t2 - t1;
	}
	printf("BenchmarkEFA/%s/batch=%d/impl=libefa-%s\t%lld\t%.2f ns/op\n", op_names[op], batch, ex ? "ex" : "classic",
	       (long long)windows * WINDOW, (double)(best - empty) / WINDOW);
}

static void bench(int windows)
{
	for (enum op op = SEND; op <= POLL_EMPTY; op++)
	for (int batch = 1; batch <= (op == POLL_EMPTY ? 1 : MAX_BATCH); batch *= MAX_BATCH)
	for (int ex = op == WRITE || op == READ; ex <= (op != RECV); ex++) // RDMA and receives have one API each
		bench_one(op, batch, ex, windows);
}
