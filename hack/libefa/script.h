// Scripts. uverbs/efa_script_test.go writes them, and carries them out with doorbell too.
//
// Each line of the input is a step: a word, then numbers in hex. It is printed, and
// then what it brought about, indented.
//
//   open SUBCQS BATCH LEAST UD SENDS RECVS BUFFERS CQDEPTH
//   post ID MORE OPCODE IMM QPN QKEY RADDR RKEY [ADDR LEN KEY]...
//   inline ID MORE OPCODE IMM QPN QKEY [BYTE]...
//   recv ID [ADDR LEN KEY]...
//   cqe SUBCQ ORDINAL BYTE...    completes the send or receive that was posted as that one of its queue
//   poll MOST                    takes all completions, that many a call
//   arm
//   event
//
// A request's number is the library's own affair. It is printed as zero, and comes back in its CQE.

enum { MAX_REQUESTS = 1 << 17 };

static struct {
	struct rig r;
	bool in_batch;
	uint32_t sends, recvs, descriptors; // that doorbells have announced
	uint8_t send_numbers[MAX_REQUESTS][2], recv_numbers[MAX_REQUESTS][2];
} run;

static void print_bytes(const char *label, const uint8_t *bytes, int size, int number_at)
{
	printf("\t%s ", label);
	for (int i = 0; i < size; i++)
		printf("%02x", i / 2 * 2 == number_at ? 0 : bytes[i]);
	printf("\n");
}

static int parse_buffers(struct ibv_sge *list, const uint64_t *a, int n)
{
	for (int i = 0; i < n / 3; i++)
		list[i] = (struct ibv_sge){ a[3 * i], a[3 * i + 1], a[3 * i + 2] };
	return n / 3;
}

static void step_post(bool is_inline, const uint64_t *a, int n)
{
	struct ibv_qp_ex *q = run.r.qpx;
	if (!run.in_batch)
		ibv_wr_start(q);
	q->wr_id = a[0];
	switch (a[2]) {
	case IBV_WR_SEND: ibv_wr_send(q); break;
	case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(q, htobe32(a[3])); break;
	case IBV_WR_RDMA_READ: ibv_wr_rdma_read(q, a[7], a[6]); break;
	case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(q, a[7], a[6]); break;
	default: ibv_wr_rdma_write_imm(q, a[7], a[6], htobe32(a[3]));
	}
	ibv_wr_set_ud_addr(q, run.r.ah, a[4], a[5]);
	if (is_inline) {
		uint8_t data[64];
		for (int i = 6; i < n; i++)
			data[i - 6] = a[i];
		ibv_wr_set_inline_data(q, data, n - 6);
	} else {
		struct ibv_sge list[20];
		ibv_wr_set_sge_list(q, parse_buffers(list, a + 8, n - 8), list);
	}
	if ((run.in_batch = a[1]))
		return;
	if (ibv_wr_complete(q))
		printf("\trefused\n");
	for (; (uint16_t)run.sends != bell(SQ_BELL); run.sends++) {
		MUST(run.sends < MAX_REQUESTS);
		memcpy(run.send_numbers[run.sends], wqe_at(run.sends), 2);
		print_bytes("wqe", wqe_at(run.sends), WQE, 0);
	}
	printf("\tdoorbell %x\n", bell(SQ_BELL));
}

static void step_recv(const uint64_t *a, int n)
{
	struct ibv_sge list[20];
	struct ibv_recv_wr wr = { .wr_id = a[0], .sg_list = list, .num_sge = parse_buffers(list, a + 1, n - 1) }, *bad;
	MUST(run.recvs < MAX_REQUESTS);
	if (ibv_post_recv(run.r.qp, &wr, &bad))
		printf("\trefused\n");
	else
		memcpy(run.recv_numbers[run.recvs++], descriptor_at(run.descriptors) + 8, 2);
	for (bool first = true; (uint16_t)run.descriptors != bell(RQ_BELL); first = false)
		print_bytes("descriptor", descriptor_at(run.descriptors++), DESCRIPTOR, first ? 8 : -1);
	printf("\tdoorbell %x\n", bell(RQ_BELL));
}

static void step_cqe(const uint64_t *a)
{
	uint8_t entry[CQE];
	for (int i = 0; i < CQE; i++)
		entry[i] = a[2 + i];
	bool send = (entry[3] >> 1 & 3) == 1;
	put_cqe(&run.r, a[0], entry, send ? run.send_numbers[a[1]] : run.recv_numbers[a[1]]);
}

static int by_id(const void *a, const void *b)
{
	uint64_t x = ((const struct ibv_wc *)a)->wr_id, y = ((const struct ibv_wc *)b)->wr_id;
	return (x > y) - (x < y);
}

// step_poll sorts the completions, since sub-CQs have no order among them.
static void step_poll(int most)
{
	static struct ibv_wc wc[MAX_REQUESTS];
	int n = 0;
	for (int more = most; more == most; n += more)
		MUST((more = ibv_poll_cq(run.r.cq, most, wc + n)) >= 0);
	qsort(wc, n, sizeof *wc, by_id);
	for (struct ibv_wc *c = wc; c < wc + n; c++) {
		printf("\tid=%" PRIx64 " qpn=%x status=%d vendor=%d", c->wr_id, c->qp_num, c->status, c->vendor_err);
		if (!c->status)
			printf(" opcode=%d", c->opcode);
		if (!c->status && c->opcode & IBV_WC_RECV)
			printf(" len=%x ah=%x source=%x", c->byte_len, c->slid, c->src_qp);
		if (!c->status && c->wc_flags & IBV_WC_WITH_IMM)
			printf(" imm=%x", be32toh(c->imm_data));
		printf("\n");
	}
	printf("\tdoorbell %x\n", bell(CQ_BELL));
}

static void step_event(void)
{
	struct ib_uverbs_comp_event_desc event = { .cq_handle = (uintptr_t)run.r.cq };
	struct ibv_cq *cq;
	void *context;
	MUST(write(dev.event_fd, &event, sizeof event) == sizeof event && !ibv_get_cq_event(run.r.channel, &cq, &context));
}

static void script(void)
{
	char line[1024];
	while (fgets(line, sizeof line, stdin)) {
		fputs(line, stdout);
		uint64_t a[64] = {};
		int n = 0;
		const char *step = strtok(line, " \n");
		for (const char *word; n < LEN(a) && (word = strtok(NULL, " \n"));)
			a[n++] = strtoull(word, NULL, 16);

		MUST(step);
		if (!strcmp(step, "open")) {
			memset(&run, 0, sizeof run);
			rig_open(&run.r, (struct config){ { a[0], a[1], a[2] }, a[3], a[4], a[5], a[6], a[7] });
			printf("\tsends=%d recvs=%d sq=%d rq=%d cq=%d\n", run.r.cap.max_send_wr, run.r.cap.max_recv_wr,
			       dev.qp.sq_ring_size, dev.qp.rq_ring_size, dev.cq_depth);
		} else if (!strcmp(step, "post") || !strcmp(step, "inline")) {
			step_post(*step == 'i', a, n);
		} else if (!strcmp(step, "recv")) {
			step_recv(a, n);
		} else if (!strcmp(step, "cqe")) {
			step_cqe(a);
		} else if (!strcmp(step, "poll")) {
			step_poll(a[0]);
		} else if (!strcmp(step, "arm")) {
			MUST(!ibv_req_notify_cq(run.r.cq, 0));
			printf("\tdoorbell %x\n", bell(CQ_BELL));
		} else {
			MUST(!strcmp(step, "event"));
			step_event();
		}
	}
}
