// The method of the benchmarks, and the timed loops that are the same for every vendor.
//
// A window is 1024 operations between two clock reads; the result is the
// fastest window, less an empty one, over 1024. Exactly the timed_* functions
// are inside a window. Writing CQEs and emptying or refilling the queues is
// outside it. A vendor's struct rig, post_recv and enum op come before this file.

enum { WINDOW = 1024, MAX_BATCH = 16 };

struct bench {
	struct rig r;
	enum op op;
	int batch;
	bool new_api;
	uint32_t lkey;
	struct ibv_sge sge[MAX_BATCH];
	struct ibv_send_wr send[MAX_BATCH];
	struct ibv_recv_wr recv[MAX_BATCH];
};

static bool of_recvs(struct bench *b);
static void before_window(struct bench *b); // gives a poll window its CQEs
static void after_window(struct bench *b);  // completes what a post window posted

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

TIMED timed_post_recv(struct bench *b)
{
	for (int i = 0, n = b->batch; i < WINDOW;) {
		for (int j = 0; j < n; j++, i++) {
			b->recv[j].wr_id = i;
			b->sge[j].addr = payload_at(i);
		}
		MUST(!post_recv(&b->r, b->recv));
	}
}

// poll_sum is what the fields read in one window must add up to.
static uint64_t poll_sum(bool recv)
{
	return WINDOW * (WINDOW - 1) / 2 + (recv ? WINDOW * (IBV_WC_RECV + 64) : 0);
}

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

TIMED timed_poll_empty(struct bench *b)
{
	struct ibv_poll_cq_attr attr = {};
	struct ibv_wc wc;
	if (b->new_api)
		for (int i = 0; i < WINDOW; i++)
			MUST(ibv_start_poll(b->r.cqx, &attr) == ENOENT);
	else
		for (int i = 0; i < WINDOW; i++)
			MUST(ibv_poll_cq(b->r.cq, 1, &wc) == 0);
}

// measure prints the line of one benchmark.
static void measure(const char *name, void (*timed)(struct bench *), struct bench *b, int windows)
{
	int64_t best = INT64_MAX, empty = INT64_MAX;
	for (int w = 0; w < windows; w++) {
		before_window(b);
		int64_t t0 = now(), t1 = now();
		timed(b);
		int64_t t2 = now();
		after_window(b);
		if (t1 - t0 < empty)
			empty = t1 - t0;
		if (t2 - t1 < best)
			best = t2 - t1;
	}
	printf("%s\t%lld\t%.2f ns/op\n", name, (long long)windows * WINDOW, (double)(best - empty) / WINDOW);
	fflush(stdout);
}
