// The calls that main.go makes: one for each batch, and those around a window.
#undef _GNU_SOURCE
#include "../device.h"
#include "../rig.h"

#include "../bench.h"

// lists is what the Go side fills and reads between calls.
static struct lists {
	uint64_t *id[MAX_BATCH], *addr[MAX_BATCH], payload;
	struct ibv_wc wc[MAX_BATCH];
} lists;

static struct bench current;

static struct lists *begin(int op, int batch)
{
	bench_open(&current, op, batch, (struct config){ .nolock = true });
	for (int j = 0; j < batch; j++) {
		lists.id[j] = op <= UDSEND ? &current.send[j].wr_id : &current.recv[j].wr_id;
		lists.addr[j] = &current.sge[j].addr;
	}
	lists.payload = payload_at(0);
	return &lists;
}

static int post_batch(int op)
{
	struct ibv_send_wr *bad;
	return op <= UDSEND ? ibv_post_send(current.r.qp, current.send, &bad) : post_recv(&current.r, current.recv);
}

static int poll_batch(int n) { return ibv_poll_cq(current.r.cq, n, lists.wc); }
static void prepare(void) { before_window(&current); }
static void settle(void) { after_window(&current); }
static void end(void) { rig_close(&current.r); }
static const char *name_of(int op) { return op_names[op]; }
