// Bench, by the method of ../nulldevice/timed.h. The send ring has 4096 blocks, the RQ 1024
// 16-byte entries, the SRQ 2048 32-byte entries in use, and the CQ 2048 64-byte entries.
//
// Post: every request gets a new wr_id and address (two stores into a prebuilt
//   list, or arguments) and has one 64-byte SGE or 32 inline bytes; the last
//   of a batch is signaled. Per request the library checks for room, builds
//   the WQE and notes its wr_id. Per send batch, on amd64, it does: lock,
//   doorbell record, SFENCE, register write, SFENCE, unlock. The register
//   write is the WQE's blocks as 8-byte stores at batch=1, and one 8-byte store
//   at batch=16 or with bf=off. With bf=shared the register's own spin lock
//   replaces the first SFENCE. Per receive batch: lock, doorbell record,
//   unlock, and no fence.
// Poll: batch CQEs a call, all for one QP; the caller reads wr_id, status,
//   opcode and, for receives, byte_len. Per CQE the library tests ownership,
//   does an LFENCE, finds the QP and frees the slot (op=srq: under the SRQ's
//   lock). Per call: lock, doorbell record, unlock. op=empty is one call that
//   finds nothing.
// impl: classic is ibv_post_* and ibv_poll_cq, ex is ibv_wr_* and
//   ibv_start_poll; nolock sets MLX5_SINGLE_THREADED=1 and, for ex, the CQ's
//   single-threaded flag. bf=off sets MLX5_SHUT_UP_BF=1.

enum op { SEND, INLINE32, WRITE, UDSEND, RECV, SRQRECV, POLL_SEND, POLL_RECV, POLL_SRQ, POLL_EMPTY };

static const char *const op_names[] = {
	"PostSend/op=send", "PostSend/op=inline32", "PostSend/op=write", "PostSend/op=udsend",
	"PostRecv/op=recv", "PostRecv/op=srq",
	"PollCQ/op=send", "PollCQ/op=recv", "PollCQ/op=srq", "PollCQ/op=empty",
};

#include "../nulldevice/timed.h"

static bool of_recvs(struct bench *b) { return b->op != POLL_SEND; }

// op is a constant at each call, so each loop below compiles without the tests.
static inline __attribute__((always_inline)) void wr_loop(struct bench *b, enum op op)
{
	struct ibv_qp_ex *q = b->r.qpx;
	for (int i = 0, n = b->batch; i < WINDOW;) {
		ibv_wr_start(q);
		for (int j = 1; j <= n; j++, i++) {
			q->wr_id = i;
			q->wr_flags = j == n ? IBV_SEND_SIGNALED : 0;
			if (op == WRITE)
				ibv_wr_rdma_write(q, 0x2222, 0x100000);
			else
				ibv_wr_send(q);
			if (op == UDSEND)
				ibv_wr_set_ud_addr(q, b->r.ah, 0x48, 0x11111111);
			if (op == INLINE32)
				ibv_wr_set_inline_data(q, (void *)payload_at(i), 32);
			else
				ibv_wr_set_sge(q, b->lkey, payload_at(i), 64);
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
	default: wr_loop(b, UDSEND);
	}
}

static void bench_open(struct bench *b, enum op op, int batch, struct config c)
{
	*b = (struct bench){ .op = op, .batch = batch, .new_api = c.new_api };
	c.type = op == UDSEND ? IBV_QPT_UD : IBV_QPT_RC;
	c.cap = (struct ibv_qp_cap){ op == UDSEND ? 2 * WINDOW : WINDOW, WINDOW, 1, 1, 32 };
	c.cqes = WINDOW;
	if (op == SRQRECV || op == POLL_SRQ)
		c.srq = (struct ibv_srq_attr){ WINDOW, 1 };
	MUST(!rig_open(&b->r, c) && b->r.dq.sq.wqe_cnt == 4096);
	struct ibv_mr *mr = ibv_reg_mr(b->r.pd, payload, sizeof payload, IBV_ACCESS_LOCAL_WRITE);
	MUST(mr);
	b->lkey = mr->lkey;
	MUST(!ibv_dereg_mr(mr)); // nothing here checks a key
	memset(payload, 1, sizeof payload);

	for (int j = 0; j < batch; j++) {
		bool last = j == batch - 1;
		struct ibv_send_wr *w = &b->send[j];
		b->sge[j] = (struct ibv_sge){ 0, op == INLINE32 ? 32 : 64, b->lkey };
		b->recv[j] = (struct ibv_recv_wr){ 0, last ? NULL : &b->recv[j + 1], &b->sge[j], 1 };
		*w = (struct ibv_send_wr){
			.next = last ? NULL : w + 1, .sg_list = &b->sge[j], .num_sge = 1,
			.opcode = op == WRITE ? IBV_WR_RDMA_WRITE : IBV_WR_SEND,
			.send_flags = (last ? IBV_SEND_SIGNALED : 0) | (op == INLINE32 ? IBV_SEND_INLINE : 0),
			.wr.rdma = { 0x100000, 0x2222 },
		};
		if (op == UDSEND)
			w->wr.ud = (typeof(w->wr.ud)){ b->r.ah, 0x48, 0x11111111 };
	}
}

static void before_window(struct bench *b)
{
	if (b->op >= POLL_SEND && b->op <= POLL_SRQ)
		for (int i = 0; i < WINDOW; i++)
			post_and_complete(&b->r, b->op == POLL_SEND ? SQ : b->op == POLL_RECV ? RQ : SRQ, i);
}

static void after_window(struct bench *b)
{
	struct rig *r = &b->r;
	if (b->op <= UDSEND) {
		put_cqe(r, MLX5_CQE_REQ, MLX5_OPCODE_SEND, sq_pi(r) - (b->op == UDSEND ? 2 : 1), 0);
		drain(r, 1);
	} else if (b->op <= SRQRECV) {
		for (int i = 0; i < WINDOW; i++)
			put_cqe(r, MLX5_CQE_RESP_SEND, 0, r->srq ? srq_pop(r) : rq_pi(r) - WINDOW + i, 64);
		drain(r, WINDOW);
	}
}

static void bench_one(enum op op, int batch, struct config c, int windows, const char *filter)
{
	static struct bench b;
	char name[128];
	snprintf(name, sizeof name, "Benchmark%s/batch=%d%s/impl=libmlx5-%s-%s", op_names[op], batch,
		 (const char *[]){ "", "/bf=off", "/bf=shared" }[c.bf],
		 c.new_api ? "ex" : "classic", c.nolock ? "nolock" : "locked");
	if (!strstr(name, filter))
		return;
	void (*timed)(struct bench *) =
		op <= UDSEND ? (c.new_api ? timed_wr : timed_post_send) :
		op <= SRQRECV ? timed_post_recv :
		op == POLL_EMPTY ? timed_poll_empty : c.new_api ? timed_start_poll : timed_poll_cq;

	bench_open(&b, op, batch, c);
	measure(name, timed, &b, windows);
	rig_close(&b.r);
}

static void bench(int windows, const char *filter)
{
	for (enum op op = SEND; op <= POLL_EMPTY; op++)
	for (int batch = 1; batch <= (op == POLL_EMPTY ? 1 : MAX_BATCH); batch *= MAX_BATCH)
	for (enum bf bf = BF_ON; bf <= (op <= UDSEND && batch == 1 ? BF_SHARED : BF_ON); bf++)
	for (int new_api = 0; new_api <= (op != RECV && op != SRQRECV); new_api++) // receives have one API
	for (int nolock = 0; nolock <= (bf != BF_SHARED); nolock++)
		bench_one(op, batch, (struct config){ .new_api = new_api, .nolock = nolock, .bf = bf }, windows, filter);
}
