// Bench, by the method of ../nulldevice/timed.h. The QP is SRD, the device has two sub-CQs
// and takes 16 WQEs with one doorbell, and every ring has 1024 entries.
//
// impl: classic is ibv_post_* and ibv_poll_cq, ex is ibv_wr_* and ibv_start_poll.
// Both take libefa's spin locks, which release 56 has no way to leave out.

enum op { SEND, INLINE32, WRITE, READ, RECV, POLL_SEND, POLL_RECV, POLL_EMPTY };

static const char *const op_names[] = {
	"PostSend/op=send", "PostSend/op=inline32", "PostSend/op=write", "PostSend/op=read", "PostRecv/op=recv",
	"PollCQ/op=send", "PollCQ/op=recv", "PollCQ/op=empty",
};

static inline int post_recv(struct rig *r, struct ibv_recv_wr *wr)
{
	struct ibv_recv_wr *bad;
	return ibv_post_recv(r->qp, wr, &bad);
}

#include "../nulldevice/timed.h"

static bool of_recvs(struct bench *b) { return b->op == RECV || b->op == POLL_RECV; }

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

static void (*poster(struct bench *b))(struct bench *)
{
	return of_recvs(b) ? timed_post_recv : b->new_api && b->op <= READ ? timed_wr : timed_post_send;
}

static void (*poller(struct bench *b))(struct bench *) { return b->new_api ? timed_start_poll : timed_poll_cq; }

// complete_window writes a CQE for each request of the last window, which fills its ring.
static void complete_window(struct bench *b)
{
	bool recv = of_recvs(b);
	const uint8_t entry[CQE] = { [3] = recv ? 4 : 2, [4] = QPN & 0xff, [5] = QPN >> 8, [6] = recv ? 64 : 0 };
	for (int i = 0; i < WINDOW; i++)
		put_cqe(&b->r, recv, entry, recv ? descriptor_at(i) + 8 : wqe_at(i));
}

static void before_window(struct bench *b)
{
	if (b->op == POLL_SEND || b->op == POLL_RECV) {
		poster(b)(b);
		complete_window(b);
	}
}

static void after_window(struct bench *b)
{
	if (b->op <= RECV) {
		complete_window(b);
		poller(b)(b);
	}
}

static void bench_one(enum op op, int batch, bool ex, int windows)
{
	static struct bench b;
	b = (struct bench){ .op = op, .batch = batch, .new_api = ex };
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
	char name[128];
	snprintf(name, sizeof name, "BenchmarkEFA/%s/batch=%d/impl=libefa-%s", op_names[op], batch, ex ? "ex" : "classic");
	measure(name, op <= RECV ? poster(&b) : op == POLL_EMPTY ? timed_poll_empty : poller(&b), &b, windows);
}

static void bench(int windows)
{
	for (enum op op = SEND; op <= POLL_EMPTY; op++)
	for (int batch = 1; batch <= (op == POLL_EMPTY ? 1 : MAX_BATCH); batch *= MAX_BATCH)
	for (int ex = op == WRITE || op == READ; ex <= (op != RECV); ex++) // RDMA and receives have one API each
		bench_one(op, batch, ex, windows);
}
