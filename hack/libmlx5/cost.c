// This does the work of hack/cost through libibverbs, in the cheapest way that it has: the port is
// queried once, and short messages are inline. It prints the simulated card's counts for each task.
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROUNDS = 32, BATCH = 16, PAGE = 4096, DEPTH = 128, CQ_DEPTH = 1023, QKEY = 0x11111111, METERS = 0xe0 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

#define MUST(x) do { if (!(x)) { perror(#x); exit(1); } } while (0)

static struct ibv_port_attr port;
static struct ibv_comp_channel *channel;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *rc[2], *ud;
static struct ibv_ah *ah;
static _Alignas(PAGE) char memory[3][PAGE];

static struct ibv_qp *create(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = type, .cap = { DEPTH, DEPTH, 1, 1, 60 } };
	struct ibv_qp_attr a = { .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ACCESS, .qkey = QKEY };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	MUST(qp);
	MUST(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS)));
	return qp;
}

static void start(struct ibv_qp *qp, struct ibv_qp *peer)
{
	struct ibv_qp_attr a = {
		.qp_state = IBV_QPS_RTR, .path_mtu = port.active_mtu, .dest_qp_num = peer ? peer->qp_num : 0,
		.ah_attr = { .dlid = port.lid, .port_num = 1 }, .max_dest_rd_atomic = 16, .max_rd_atomic = 16,
		.min_rnr_timer = 12, .timeout = 14, .retry_cnt = 7, .rnr_retry = 7,
	};
	int receiving = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	int sending = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	MUST(!ibv_modify_qp(qp, &a, IBV_QP_STATE | (peer ? receiving : 0)));
	a.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &a, IBV_QP_STATE | IBV_QP_SQ_PSN | (peer ? sending : 0)));
}

static void connect_pair(struct ibv_qp **pair)
{
	pair[0] = create(IBV_QPT_RC);
	pair[1] = create(IBV_QPT_RC);
	start(pair[0], pair[1]);
	start(pair[1], pair[0]);
}

static struct ibv_ah *address(void)
{
	struct ibv_ah *handle = ibv_create_ah(pd, &(struct ibv_ah_attr){ .dlid = port.lid, .port_num = 1 });
	MUST(handle);
	return handle;
}

static void take(int n)
{
	struct ibv_wc wc;
	while (n > 0)
		if (ibv_poll_cq(cq, 1, &wc) > 0) {
			MUST(wc.status == IBV_WC_SUCCESS);
			n--;
		}
}

static void receive(struct ibv_qp *qp)
{
	struct ibv_recv_wr *bad, wr = { .sg_list = &(struct ibv_sge){ (uintptr_t)memory[1], PAGE, mr->lkey }, .num_sge = 1 };
	MUST(!ibv_post_recv(qp, &wr, &bad));
}

// post sends count requests with one doorbell, and asks for a completion of the last.
static void post(struct ibv_qp *qp, enum ibv_wr_opcode op, int size, int flags, int count)
{
	struct ibv_sge sge = { (uintptr_t)memory[0], size, mr->lkey };
	struct ibv_send_wr *bad, wr[BATCH];
	for (int i = 0; i < count; i++) {
		int last = i == count - 1;
		wr[i] = (struct ibv_send_wr){ .next = last ? NULL : &wr[i + 1], .sg_list = &sge, .num_sge = 1, .opcode = op,
					      .send_flags = flags | (last ? IBV_SEND_SIGNALED : 0), .wr.rdma = { (uintptr_t)memory[2], mr->rkey } };
		if (qp == ud)
			wr[i].wr.ud = (typeof(wr->wr.ud)){ ah, ud->qp_num, QKEY };
		else if (op == IBV_WR_ATOMIC_FETCH_AND_ADD)
			wr[i].wr.atomic = (typeof(wr->wr.atomic)){ (uintptr_t)memory[2], 1, 0, mr->rkey };
	}
	MUST(!ibv_post_send(qp, wr, &bad));
}

static void connection(void)
{
	struct ibv_qp *pair[2];
	connect_pair(pair);
	MUST(!ibv_destroy_qp(pair[0]) && !ibv_destroy_qp(pair[1]));
}

static void destination(void) { MUST(!ibv_destroy_ah(address())); }

static void region(void)
{
	struct ibv_mr *r = ibv_reg_mr(pd, memory, sizeof memory, ACCESS);
	MUST(r && !ibv_dereg_mr(r));
}

static void short_send(void) { receive(rc[1]); post(rc[0], IBV_WR_SEND, 8, IBV_SEND_INLINE, 1); take(2); }
static void long_send(void) { receive(rc[1]); post(rc[0], IBV_WR_SEND, PAGE, 0, 1); take(2); }
static void datagram(void) { receive(ud); post(ud, IBV_WR_SEND, 1024, 0, 1); take(2); }
static void long_write(void) { post(rc[0], IBV_WR_RDMA_WRITE, PAGE, 0, 1); take(1); }
static void batch(void) { post(rc[0], IBV_WR_RDMA_WRITE, 8, IBV_SEND_INLINE, BATCH); take(1); }
static void long_read(void) { post(rc[0], IBV_WR_RDMA_READ, PAGE, 0, 1); take(1); }
static void fetch_add(void) { post(rc[0], IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 0, 1); take(1); }

static void event(void)
{
	struct ibv_cq *which;
	void *context;
	MUST(!ibv_req_notify_cq(cq, 0));
	post(rc[0], IBV_WR_RDMA_WRITE, PAGE, 0, 1);
	MUST(!ibv_get_cq_event(channel, &which, &context));
	ibv_ack_cq_events(cq, 1);
	take(1);
}

int main(void)
{
	// In the order of hack/cost.
	void (*tasks[])(void) = { connection, destination, region, short_send, long_send, datagram, long_write, batch, long_read, fetch_add, event };
	int config = open("/sys/class/infiniband/mlx5_0/device/config", O_RDONLY);
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct ibv_context *context;
	MUST(config >= 0 && device);
	while (*device && strcmp(ibv_get_device_name(*device), "mlx5_0"))
		device++;
	MUST(*device && (context = ibv_open_device(*device)) && !ibv_query_port(context, 1, &port));
	MUST((pd = ibv_alloc_pd(context)) && (mr = ibv_reg_mr(pd, memory, sizeof memory, ACCESS)));
	MUST((channel = ibv_create_comp_channel(context)) && (cq = ibv_create_cq(context, CQ_DEPTH, NULL, channel, 0)));
	connect_pair(rc);
	start(ud = create(IBV_QPT_UD), NULL);
	ah = address();
	for (unsigned t = 0; t < sizeof tasks / sizeof *tasks; t++) {
		uint32_t before[3], after[3];
		tasks[t]();
		MUST(pread(config, before, sizeof before, METERS) == sizeof before);
		for (int i = 0; i < ROUNDS; i++)
			tasks[t]();
		MUST(pread(config, after, sizeof after, METERS) == sizeof after);
		printf("%u %u %u\n", after[0] - before[0], after[1] - before[1], after[2] - before[2]);
	}
}
