// Vectors.
//
// Each case runs twice, on rings filled with 0xa5 and with 0x5a. A byte that
// differs between the runs is one that libmlx5 left alone. The hex printed is
// from the 0xa5 run. 64-bit values are printed as hex strings.

enum { MAX_RING = 16384, MAX_WRS = 4, MAX_SGES = 8 };
static const uint8_t ring_fill[2] = { 0xa5, 0x5a }, uar_fill[2] = { 0xc3, 0x3c };

static const char *const wr_names[] = {
	[IBV_WR_SEND] = "SEND", [IBV_WR_SEND_WITH_IMM] = "SEND_IMM", [IBV_WR_SEND_WITH_INV] = "SEND_INV",
	[IBV_WR_RDMA_WRITE] = "WRITE", [IBV_WR_RDMA_WRITE_WITH_IMM] = "WRITE_IMM",
	[IBV_WR_RDMA_READ] = "READ", [IBV_WR_ATOMIC_CMP_AND_SWP] = "CAS",
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = "FAA", [IBV_WR_LOCAL_INV] = "LOCAL_INV",
};

static const char *type_name(enum ibv_qp_type t) { return t == IBV_QPT_RC ? "RC" : t == IBV_QPT_UC ? "UC" : "UD"; }
static const char *truth(bool b) { return b ? "true" : "false"; }
static const char *comma(int i) { return i ? "," : ""; }

// case_name formats into a buffer that lasts until the next call.
static __attribute__((format(printf, 1, 2))) const char *case_name(const char *fmt, ...)
{
	static char s[96];
	va_list ap;
	va_start(ap, fmt);
	vsnprintf(s, sizeof s, fmt, ap);
	va_end(ap);
	return s;
}

static void hex(const void *p, int n)
{
	putchar('"');
	for (int i = 0; i < n; i++)
		printf("%02x", ((const uint8_t *)p)[i]);
	putchar('"');
}

static void put_hex(const char *key, const void *p, int n)
{
	printf(",\"%s\":", key);
	hex(p, n);
}

// put_quirk marks a result that another implementation should not reproduce.
static void put_quirk(const char *text) { printf(",\"quirk\":\"%s\"", text); }

static void put_u64(const char *key, uint64_t v) { printf(",\"%s\":\"0x%" PRIx64 "\"", key, v); }

// put_untouched prints the [start,end) ranges in which the two runs differ.
static void put_untouched(const uint8_t *a, const uint8_t *b, int n)
{
	printf(",\"untouched\":[");
	for (int i = 0, k = 0; i < n; i++) {
		int start = i;
		while (i < n && a[i] != b[i])
			i++;
		if (i > start)
			printf("%s[%d,%d]", comma(k++), start, i);
	}
	putchar(']');
}

// put_uar prints the parts of the UAR page that were stored to.
static void put_uar(const uint8_t *a, const uint8_t *b)
{
	printf(",\"uar\":[");
	for (int i = 0, k = 0; i < PAGE; i++) {
		int start = i;
		while (i < PAGE && (a[i] != uar_fill[0] || b[i] != uar_fill[1]))
			i++;
		if (i > start) {
			printf("%s{\"offset\":%d", comma(k++), start);
			put_hex("hex", a + start, i - start);
			putchar('}');
		}
	}
	putchar(']');
}

static void put_cap(const char *key, struct ibv_qp_cap c)
{
	printf(",\"%s\":{\"max_send_wr\":%u,\"max_recv_wr\":%u,\"max_send_sge\":%u,\"max_recv_sge\":%u,\"max_inline\":%u}",
	       key, c.max_send_wr, c.max_recv_wr, c.max_send_sge, c.max_recv_sge, c.max_inline_data);
}

static void put_qp(const struct rig *r)
{
	printf(",\"qp\":{\"type\":\"%s\",\"qpn\":%d,\"uidx\":%u,\"sig_all\":%s,\"sq_blocks\":%u,\"rq_wqes\":%u,\"rq_stride\":%u",
	       type_name(r->c.type), QPN, r->uidx, truth(r->c.sig_all), r->dq.sq.wqe_cnt,
	       r->dq.rq.wqe_cnt, r->dq.rq.wqe_cnt ? r->dq.rq.stride : 0);
	put_cap("cap", r->c.cap);
	putchar('}');
}

static uint8_t *page_of(void *p) { return (uint8_t *)((uintptr_t)p & ~(uintptr_t)(PAGE - 1)); }

// unwrap copies n bytes out of a ring, and checks that the rest is still fill.
static void unwrap(uint8_t *dst, const uint8_t *ring, int size, int start, int n, uint8_t fill)
{
	MUST(n <= size && size <= MAX_RING);
	for (int i = 0; i < size; i++)
		if (i < n)
			dst[i] = ring[(start + i) % size];
		else
			MUST(ring[(start + i) % size] == fill);
}

// A req is the part of a work request that varies. The functions below derive
// the other fields from its position k in the list, with no two bytes alike.
struct req {
	enum ibv_wr_opcode op;
	unsigned flags;
	int nsge;
	uint32_t len[MAX_SGES];
};

static uint8_t data[MAX_WRS][MAX_SGES][1024]; // inline sources, scatter targets

static uint64_t wr_id(int k) { return 0xd1d2d3d4d5d6d700 + k; }

// make_sges uses made-up addresses unless the library is to follow them.
static void make_sges(struct ibv_sge *s, const struct req *q, int k, bool real)
{
	for (int i = 0; i < q->nsge; i++) {
		s[i] = (struct ibv_sge){ 0x00007f1122334050 + (k << 24) + (i << 16), q->len[i], 0x0a0b0c10 + 16 * k + i };
		if (real)
			s[i].addr = (uintptr_t)data[k][i];
	}
}

static void put_sges(const struct ibv_sge *s, int n)
{
	printf(",\"sges\":[");
	for (int i = 0; i < n; i++)
		printf("%s{\"addr\":\"0x%" PRIx64 "\",\"len\":%u,\"lkey\":%u}", comma(i), s[i].addr, s[i].length, s[i].lkey);
	putchar(']');
}

static bool is_atomic(int op) { return op == IBV_WR_ATOMIC_CMP_AND_SWP || op == IBV_WR_ATOMIC_FETCH_AND_ADD; }
static bool is_rdma(int op) { return op == IBV_WR_RDMA_WRITE || op == IBV_WR_RDMA_WRITE_WITH_IMM || op == IBV_WR_RDMA_READ; }
static bool has_imm(int op) { return op == IBV_WR_SEND_WITH_IMM || op == IBV_WR_RDMA_WRITE_WITH_IMM; }
static bool has_inv(int op) { return op == IBV_WR_SEND_WITH_INV || op == IBV_WR_LOCAL_INV; }

static void make_send(struct ibv_send_wr *w, struct ibv_sge *s, const struct req *q, int k, struct ibv_ah *ud, bool real)
{
	bool inl = q->flags & IBV_SEND_INLINE;
	make_sges(s, q, k, real || inl);
	for (int i = 0, n = 0; inl && i < q->nsge; i++)
		for (uint32_t j = 0; j < q->len[i]; j++)
			data[k][i][j] = 1 + (16 * k + n++) % 89; // never a fill value
	*w = (struct ibv_send_wr){ .wr_id = wr_id(k), .sg_list = s, .num_sge = q->nsge, .opcode = q->op, .send_flags = q->flags };
	if (has_imm(q->op))
		w->imm_data = htobe32(0x91929394 + k);
	if (has_inv(q->op))
		w->invalidate_rkey = 0x81828384 + k;
	if (ud)
		w->wr.ud = (typeof(w->wr.ud)){ ud, 0x00b1b2b3, 0x71727374 };
	else if (is_atomic(q->op))
		w->wr.atomic = (typeof(w->wr.atomic)){ 0x6162636465666768, 0xe1e2e3e4e5e6e7e8, 0xf1f2f3f4f5f6f7f8, 0x41424344 + k };
	else if (is_rdma(q->op))
		w->wr.rdma = (typeof(w->wr.rdma)){ 0x6162636465666768, 0x41424344 + k };
}

static void put_send(const struct ibv_send_wr *w, bool ud)
{
	printf("{\"op\":\"%s\",\"signaled\":%s,\"solicited\":%s,\"fence\":%s", wr_names[w->opcode],
	       truth(w->send_flags & IBV_SEND_SIGNALED), truth(w->send_flags & IBV_SEND_SOLICITED),
	       truth(w->send_flags & IBV_SEND_FENCE));
	if (has_imm(w->opcode))
		printf(",\"imm\":%u", be32toh(w->imm_data));
	if (has_inv(w->opcode))
		printf(",\"invalidate_rkey\":%u", w->invalidate_rkey);
	if (ud) {
		printf(",\"remote_qpn\":%u,\"qkey\":%u", w->wr.ud.remote_qpn, w->wr.ud.remote_qkey);
	} else if (is_atomic(w->opcode)) {
		put_u64("raddr", w->wr.atomic.remote_addr);
		printf(",\"rkey\":%u", w->wr.atomic.rkey);
		put_u64(w->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ? "compare" : "add", w->wr.atomic.compare_add);
		if (w->opcode == IBV_WR_ATOMIC_CMP_AND_SWP)
			put_u64("swap", w->wr.atomic.swap);
	} else if (is_rdma(w->opcode)) {
		put_u64("raddr", w->wr.rdma.remote_addr);
		printf(",\"rkey\":%u", w->wr.rdma.rkey);
	}
	if (w->send_flags & IBV_SEND_INLINE) {
		printf(",\"inline\":[");
		for (int i = 0; i < w->num_sge; i++) {
			printf("%s", comma(i));
			hex((void *)(uintptr_t)w->sg_list[i].addr, w->sg_list[i].length);
		}
		putchar(']');
	} else {
		put_sges(w->sg_list, w->num_sge);
	}
	putchar('}');
}

// post_new_api posts a classic list through ibv_wr_*.
static int post_new_api(struct ibv_qp_ex *q, const struct ibv_send_wr *w)
{
	ibv_wr_start(q);
	for (; w; w = w->next) {
		typeof(w->wr) u = w->wr;
		q->wr_id = w->wr_id;
		q->wr_flags = w->send_flags & ~IBV_SEND_INLINE;
		switch (w->opcode) {
		case IBV_WR_SEND: ibv_wr_send(q); break;
		case IBV_WR_SEND_WITH_IMM: ibv_wr_send_imm(q, w->imm_data); break;
		case IBV_WR_SEND_WITH_INV: ibv_wr_send_inv(q, w->invalidate_rkey); break;
		case IBV_WR_RDMA_WRITE: ibv_wr_rdma_write(q, u.rdma.rkey, u.rdma.remote_addr); break;
		case IBV_WR_RDMA_WRITE_WITH_IMM: ibv_wr_rdma_write_imm(q, u.rdma.rkey, u.rdma.remote_addr, w->imm_data); break;
		case IBV_WR_RDMA_READ: ibv_wr_rdma_read(q, u.rdma.rkey, u.rdma.remote_addr); break;
		case IBV_WR_ATOMIC_CMP_AND_SWP:
			ibv_wr_atomic_cmp_swp(q, u.atomic.rkey, u.atomic.remote_addr, u.atomic.compare_add, u.atomic.swap);
			break;
		case IBV_WR_ATOMIC_FETCH_AND_ADD:
			ibv_wr_atomic_fetch_add(q, u.atomic.rkey, u.atomic.remote_addr, u.atomic.compare_add);
			break;
		default:
			ibv_wr_local_inv(q, w->invalidate_rkey);
			continue;
		}
		if (q->qp_base.qp_type == IBV_QPT_UD)
			ibv_wr_set_ud_addr(q, u.ud.ah, u.ud.remote_qpn, u.ud.remote_qkey);
		if (w->send_flags & IBV_SEND_INLINE) {
			struct ibv_data_buf b[MAX_SGES];
			for (int i = 0; i < w->num_sge; i++)
				b[i] = (struct ibv_data_buf){ (void *)(uintptr_t)w->sg_list[i].addr, w->sg_list[i].length };
			ibv_wr_set_inline_data_list(q, w->num_sge, b);
		} else if (w->num_sge == 1) {
			ibv_wr_set_sge(q, w->sg_list->lkey, w->sg_list->addr, w->sg_list->length);
		} else {
			ibv_wr_set_sge_list(q, w->num_sge, w->sg_list);
		}
	}
	return ibv_wr_complete(q);
}

// --- kind "send": one list of requests posted at producer index pi.

struct send_case {
	enum ibv_qp_type type; // default RC
	int pi, n;             // n defaults to 1
	struct req req[MAX_WRS];
	struct ibv_ah_attr ah;
	bool sig_all, bf_off;
	int max_send_wr;       // default 8
};

struct send_result {
	int err, bytes;
	uint8_t wqe[MAX_RING], dbrec[8], uar[PAGE];
};

static void run_send(const struct send_case *c, bool new_api, int run, struct rig *r,
		     struct ibv_send_wr *w, struct send_result *out)
{
	static struct ibv_sge sge[MAX_WRS][MAX_SGES];
	struct ibv_ah_attr attr = c->ah;
	struct ibv_send_wr *bad;
	memset(out, 0, sizeof *out);
	MUST(!rig_open(r, (struct config){ .type = c->type, .cap = { c->max_send_wr ?: 8, 4, 6, 1, 300 }, .cqes = 7,
			.new_api = new_api, .sig_all = c->sig_all, .bf = c->bf_off ? BF_OFF : BF_ON }));
	advance(r, SQ, c->pi);
	attr.port_num = 1;
	struct ibv_ah *ah = c->type == IBV_QPT_UD ? ibv_create_ah(r->pd, &attr) : NULL;
	for (int k = 0; k < c->n; k++) {
		make_send(&w[k], sge[k], &c->req[k], k, ah, false);
		w[k].next = k + 1 < c->n ? &w[k + 1] : NULL;
	}
	int size = r->dq.sq.wqe_cnt * BLOCK;
	memset(r->dq.sq.buf, ring_fill[run], size);
	memset(page_of(r->dq.bf.reg), uar_fill[run], PAGE);
	out->err = new_api ? post_new_api(r->qpx, w) : ibv_post_send(r->qp, w, &bad);
	out->bytes = (uint16_t)(sq_pi(r) - c->pi) * BLOCK;
	if (out->err) // a refused request may leave scribbles, which the adapter never reads
		for (int i = out->bytes; i < size; i++)
			((uint8_t *)r->dq.sq.buf)[(c->pi * BLOCK + i) % size] = ring_fill[run];
	unwrap(out->wqe, r->dq.sq.buf, size, c->pi * BLOCK, out->bytes, ring_fill[run]);
	memcpy(out->dbrec, r->dq.dbrec, 8);
	memcpy(out->uar, page_of(r->dq.bf.reg), PAGE);
	MUST(!ah || !ibv_destroy_ah(ah));
	rig_close(r);
}

// ibv_wr_* skips an unused immediate field (bytes 12 to 15 of a WQE), which the
// classic API zeroes. same_bytes allows that difference and no other.
static bool same_bytes(const uint8_t *classic, const uint8_t *ex, int n, uint8_t fill)
{
	for (int i = 0; i < n; i++)
		if (classic[i] != ex[i] && !(i % BLOCK / 4 == 3 && classic[i] == 0 && ex[i] == fill))
			return false;
	return true;
}

// send_vector prints the classic API's result. If ibv_wr_* does anything else
// for the same requests, that follows as a second line with api "ex".
static void send_vector(const char *name, struct send_case c)
{
	static struct send_result res[2][2];
	struct ibv_send_wr w[MAX_WRS];
	struct rig r;
	c.type = c.type ?: IBV_QPT_RC;
	c.n = c.n ?: 1;
	for (int api = 1; api >= 0; api--)
		for (int run = 0; run < 2; run++)
			run_send(&c, api, run, &r, w, &res[api][run]);
	bool same = true;
	for (int run = 0; run < 2; run++) {
		struct send_result *a = &res[0][run], *b = &res[1][run];
		same = same && a->err == b->err && !memcmp(a->dbrec, b->dbrec, 8) &&
		       same_bytes(a->wqe, b->wqe, MAX_RING, ring_fill[run]) && same_bytes(a->uar, b->uar, PAGE, ring_fill[run]);
	}

	for (int api = 0; api < 2 - same; api++) {
		struct send_result *o = res[api];
		printf("{\"kind\":\"send\",\"name\":\"%s/%s%s\",\"api\":\"%s\"", type_name(c.type), name,
		       api ? "/ex" : "", same ? "both" : api ? "ex" : "classic");
		put_qp(&r);
		printf(",\"pi\":%d,\"bf\":{\"enabled\":%s,\"offset\":%d,\"half_bytes\":%u,\"half\":%d}", c.pi, truth(!c.bf_off),
		       (int)((uintptr_t)r.dq.bf.reg % PAGE), r.dq.bf.size, c.pi & 1);
		if (c.type == IBV_QPT_UD) {
			struct ibv_global_route *g = &c.ah.grh;
			printf(",\"ah\":{\"dlid\":%u,\"sl\":%u,\"src_path_bits\":%u,\"static_rate\":%u",
			       c.ah.dlid, c.ah.sl, c.ah.src_path_bits, c.ah.static_rate);
			if (c.ah.is_global) {
				printf(",\"grh\":{\"sgid_index\":%u,\"flow_label\":%u,\"hop_limit\":%u,\"traffic_class\":%u",
				       g->sgid_index, g->flow_label, g->hop_limit, g->traffic_class);
				put_hex("dgid", g->dgid.raw, 16);
				putchar('}');
			}
			putchar('}');
		}
		printf(",\"wrs\":[");
		for (int k = 0; k < c.n; k++) {
			printf("%s", comma(k));
			put_send(&w[k], c.type == IBV_QPT_UD);
		}
		printf("],\"errno\":%d", o->err);
		put_hex("wqe", o[0].wqe, o->bytes);
		put_untouched(o[0].wqe, o[1].wqe, o->bytes);
		put_hex("dbrec", o->dbrec, 8);
		put_uar(o[0].uar, o[1].uar);
		int reg = (uintptr_t)r.dq.bf.reg % PAGE + (c.pi & 1) * r.dq.bf.size;
		if (o->bytes && o[0].uar[reg] != o[1].uar[reg])
			put_quirk("the doorbell was copied from the refused request's unwritten header");
		if (api && is_atomic(w->opcode) && w->sg_list->length != 8)
			put_quirk("ibv_wr_set_sge passes a length other than 8 on to the adapter");
		puts("}");
	}
}

#define SENDV(name, ...) send_vector(name, (struct send_case){ __VA_ARGS__ })

static void send_vectors(void)
{
	enum { S = IBV_SEND_SIGNALED, E = IBV_SEND_SOLICITED, F = IBV_SEND_FENCE, I = IBV_SEND_INLINE };
	static const enum ibv_wr_opcode ops[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, // UD stops here
		IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_LOCAL_INV, // UC stops here
		IBV_WR_SEND_WITH_INV, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD,
	};
	const struct ibv_ah_attr lid = { .dlid = 0x1234 };
	const struct ibv_ah_attr grh = { .dlid = 0x1234, .sl = 3, .is_global = 1, .grh = {
		.dgid.raw = { 0xfe, 0x80, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15 },
		.flow_label = 0xabcde, .sgid_index = 5, .hop_limit = 0x40, .traffic_class = 0x68 } };
	const struct req send = { IBV_WR_SEND, S, 1, { 64 } }, local_inv = { IBV_WR_LOCAL_INV, S };
	const struct req write6 = { IBV_WR_RDMA_WRITE, S, 6, { 1, 2, 3, 4, 5, 6 } };

	for (enum ibv_qp_type t = IBV_QPT_RC; t <= IBV_QPT_UD; t++)
		for (int i = 0; i < (t == IBV_QPT_RC ? 9 : t == IBV_QPT_UC ? 5 : 2); i++)
			SENDV(wr_names[ops[i]], t, .pi = i, .ah = lid,
			      .req = { { ops[i], S, ops[i] != IBV_WR_LOCAL_INV, { is_atomic(ops[i]) ? 8 : 0x0801 } } });

	static const struct { enum ibv_qp_type type; enum ibv_wr_opcode op; } shapes[] = {
		{ IBV_QPT_RC, IBV_WR_SEND }, { IBV_QPT_RC, IBV_WR_RDMA_WRITE },
		{ IBV_QPT_UD, IBV_WR_SEND }, { IBV_QPT_RC, IBV_WR_RDMA_READ },
	};
	static const uint32_t inline_lens[] = { 0, 1, 12, 13, 28, 29, 32, 44, 45, 60, 61, 200, 236, 237 };
	for (int s = 0; s < LEN(shapes); s++) {
		enum ibv_wr_opcode op = shapes[s].op;
		for (int n = 0; n <= 6; n++)
			SENDV(case_name("%s/sges=%d", wr_names[op], n), shapes[s].type, .ah = lid,
			      .req = { { op, S, n, { 0x101, 0x102, 0x103, 0x104, 0x105, 0x106 } } });
		for (int i = 0; i < LEN(inline_lens) && op != IBV_WR_RDMA_READ; i++)
			SENDV(case_name("%s/inline=%u", wr_names[op], inline_lens[i]), shapes[s].type, .ah = lid,
			      .req = { { op, S | I, 1, { inline_lens[i] } } });
	}
	SENDV("SEND/zero-length-sge", .req = { { IBV_WR_SEND, S, 1, { 0 } } });
	SENDV("SEND/zero-length-sge-in-list", .req = { { IBV_WR_SEND, S, 3, { 5, 0, 7 } } });
	SENDV("WRITE/1GiB", .req = { { IBV_WR_RDMA_WRITE, S, 1, { 1 << 30 } } });
	SENDV("WRITE_IMM/sges=0", .req = { { IBV_WR_RDMA_WRITE_WITH_IMM, S | E } });
	SENDV("FAA/sge-length-16", .req = { { IBV_WR_ATOMIC_FETCH_AND_ADD, S, 1, { 16 } } });
	SENDV("SEND/inline-no-sge", .req = { { IBV_WR_SEND, S | I } });
	SENDV("SEND/inline-gather", .req = { { IBV_WR_SEND, S | I, 4, { 3, 0, 50, 9 } } });
	SENDV("SEND_IMM/inline=8", .req = { { IBV_WR_SEND_WITH_IMM, S | I, 1, { 8 } } });
	SENDV("SEND/inline=max", .req = { { IBV_WR_SEND, S | I, 1, { 316 } } });
	SENDV("SEND/inline=28", IBV_QPT_UC, .req = { { IBV_WR_SEND, S | I, 1, { 28 } } });

	for (unsigned f = 0; f < 8; f++) // fence, signaled and solicited are bits 0 to 2
		SENDV(case_name("SEND/flags=%u", f), .req = { { IBV_WR_SEND, f, 1, { 64 } } });
	SENDV("SEND/sig-all", .sig_all = true, .req = { { IBV_WR_SEND, 0, 1, { 64 } } });
	SENDV("SEND/bf-off", .bf_off = true, .req = { send });
	SENDV("SEND/bf-off-inline", .bf_off = true, .pi = 1, .req = { { IBV_WR_SEND, S | I, 1, { 32 } } });

	SENDV("list/four", .n = 4, .pi = 3, .req = { { IBV_WR_RDMA_WRITE, 0, 1, { 4096 } }, { IBV_WR_SEND, I, 1, { 100 } },
		{ IBV_WR_RDMA_READ, 0, 2, { 8, 9 } }, { IBV_WR_SEND_WITH_IMM, S | F, 1, { 64 } } });
	SENDV("list/fence-after-LOCAL_INV", .n = 3, .req = { local_inv, send, send });
	SENDV("list/own-fence-after-LOCAL_INV", .n = 2, .req = { local_inv, { IBV_WR_SEND, S | F, 1, { 64 } } });
	SENDV("list/two", IBV_QPT_UD, .n = 2, .ah = lid, .req = { send, send });

	// The ring has 64 blocks.
	SENDV("wrap/last-block", .pi = 63, .req = { send });
	SENDV("wrap/second-lap", .pi = 64, .req = { send });
	SENDV("wrap/sges", .pi = 63, .req = { write6 });
	SENDV("wrap/sges", IBV_QPT_UC, .pi = 63, .req = { write6 });
	SENDV("wrap/list", .pi = 62, .n = 3, .req = { send, write6, send });
	SENDV("wrap/inline-ends-at-end", .pi = 63, .req = { { IBV_WR_SEND, S | I, 1, { 44 } } });
	SENDV("wrap/inline-one-over", .pi = 63, .req = { { IBV_WR_SEND, S | I, 1, { 45 } } });
	SENDV("wrap/inline-gather", .pi = 63, .req = { { IBV_WR_SEND, S | I, 3, { 40, 10, 30 } } });
	SENDV("wrap/inline-gather-split-at-end", .pi = 63, .req = { { IBV_WR_SEND, S | I, 2, { 44, 20 } } });
	for (int pi = 61; pi < 64; pi++)
		SENDV(case_name("wrap/inline=200/pi=%d", pi), .pi = pi, .req = { { IBV_WR_RDMA_WRITE, S | I, 1, { 200 } } });
	for (int pi = 62; pi < 64; pi++)
		SENDV(case_name("wrap/LOCAL_INV/pi=%d", pi), .pi = pi, .req = { local_inv });
	SENDV("wrap/sge", IBV_QPT_UD, .pi = 63, .ah = grh, .req = { send });
	SENDV("wrap/inline", IBV_QPT_UD, .pi = 63, .ah = lid, .req = { { IBV_WR_SEND, S | I, 1, { 61 } } });
	SENDV("wrap16/pi=65535", .pi = 65535, .req = { send });
	SENDV("wrap16/pi=65536", .pi = 65536, .req = { send });
	SENDV("wrap16/two-blocks", .pi = 65535, .req = { write6 });
	SENDV("wrap16/list", .pi = 65534, .n = 3, .req = { send, send, send });
	SENDV("wrap16/pi=65535", IBV_QPT_UD, .pi = 65535, .ah = lid, .req = { send });

	SENDV("av/sl=15", IBV_QPT_UD, .ah = { .dlid = 0xbffe, .sl = 15 }, .req = { send });
	SENDV("av/path-bits", IBV_QPT_UD, .ah = { .dlid = 7, .sl = 1, .src_path_bits = 0x55 }, .req = { send });
	static const enum ibv_rate rates[] = { IBV_RATE_2_5_GBPS, IBV_RATE_40_GBPS, IBV_RATE_100_GBPS, IBV_RATE_200_GBPS };
	for (int i = 0; i < LEN(rates); i++)
		SENDV(case_name("av/rate=%d", rates[i]), IBV_QPT_UD, .ah = { .dlid = 7, .sl = 2, .static_rate = rates[i] }, .req = { send });
	SENDV("av/grh", IBV_QPT_UD, .ah = grh, .req = { send });
	SENDV("av/multicast", IBV_QPT_UD, .req = { send }, .ah = { .dlid = 0xc001, .is_global = 1,
		.grh = { .dgid.raw = { 0xff, 0x12, 0x40, 0x1b, 0xff, 0xff, [15] = 1 }, .hop_limit = 1 } });

	SENDV("refused/inline-too-long", .req = { { IBV_WR_SEND, S | I, 1, { 317 } } });
	SENDV("refused/too-many-sges", .req = { { IBV_WR_SEND, S, 7, { 1, 2, 3, 4, 5, 6, 7 } } });
	SENDV("refused/second-of-list", .n = 2, .req = { send, { IBV_WR_SEND, S | I, 1, { 317 } } });
	SENDV("refused/queue-full", .max_send_wr = 2, .n = 3, .req = { send, send, send });
}

// --- kind "recv": a list posted to a QP's own receive queue.

static void make_recvs(struct ibv_recv_wr *w, struct ibv_sge (*s)[MAX_SGES], const struct req *q, int n, bool real)
{
	for (int k = 0; k < n; k++) {
		make_sges(s[k], &q[k], k, real);
		w[k] = (struct ibv_recv_wr){ wr_id(k), k + 1 < n ? &w[k + 1] : NULL, s[k], q[k].nsge };
	}
}

static void put_recvs(const struct ibv_recv_wr *w)
{
	printf(",\"wrs\":[");
	for (int k = 0; w; w = w->next, k++) {
		printf("%s{\"op\":\"RECV\"", comma(k));
		put_sges(w->sg_list, w->num_sge);
		putchar('}');
	}
	putchar(']');
}

static void recv_vector(const char *name, enum ibv_qp_type type, int max_sge, int pi, int n, const struct req *q)
{
	static uint8_t wqe[2][MAX_RING];
	struct ibv_sge sge[MAX_WRS][MAX_SGES];
	struct ibv_recv_wr w[MAX_WRS];
	struct rig r;
	uint8_t dbrec[8];
	int err, bytes;
	make_recvs(w, sge, q, n, false);
	for (int run = 0; run < 2; run++) {
		MUST(!rig_open(&r, (struct config){ .type = type, .cap = { 1, 8, 1, max_sge }, .cqes = 7 }));
		advance(&r, RQ, pi);
		int size = r.dq.rq.wqe_cnt * r.dq.rq.stride;
		memset(r.dq.rq.buf, ring_fill[run], size);
		err = post_recv(&r, w);
		bytes = (uint16_t)(rq_pi(&r) - pi) * r.dq.rq.stride;
		unwrap(wqe[run], r.dq.rq.buf, size, pi * r.dq.rq.stride, bytes, ring_fill[run]);
		memcpy(dbrec, r.dq.dbrec, 8);
		rig_close(&r);
	}
	printf("{\"kind\":\"recv\",\"name\":\"%s/%s\"", type_name(type), name);
	put_qp(&r);
	printf(",\"pi\":%d", pi);
	put_recvs(w);
	printf(",\"errno\":%d", err);
	put_hex("wqe", wqe[0], bytes);
	put_untouched(wqe[0], wqe[1], bytes);
	put_hex("dbrec", dbrec, 8);
	puts("}");
}

// --- kind "srq": the list is posted to a new SRQ; if any WQEs are named in done,
// they complete and the list is posted again. ring is the whole buffer; only its
// data segments were filled beforehand.

static void srq_vector(const char *name, int max_sge, int n, const struct req *q, int ndone, const int *done)
{
	static uint8_t ring[2][MAX_RING];
	struct ibv_sge sge[MAX_WRS][MAX_SGES];
	struct ibv_recv_wr w[MAX_WRS];
	struct rig r;
	uint8_t dbrec[4];
	int err, size;
	make_recvs(w, sge, q, n, false);
	for (int run = 0; run < 2; run++) {
		MUST(!rig_open(&r, (struct config){ .type = IBV_QPT_RC, .cap = { 1, 0, 1 }, .srq = { 3, max_sge }, .cqes = 7 }));
		size = (dev.srq.max_wr + 1) * r.ds.stride;
		for (int o = 0; o < size; o += r.ds.stride)
			memset(r.ds.buf + o + 16, ring_fill[run], r.ds.stride - 16);
		err = post_recv(&r, w);
		for (int i = 0; i < ndone; i++)
			put_cqe(&r, MLX5_CQE_RESP_SEND, 0, done[i], 0);
		drain(&r, ndone);
		if (ndone)
			err = post_recv(&r, w);
		memcpy(ring[run], r.ds.buf, size);
		memcpy(dbrec, r.ds.dbrec, 4);
		rig_close(&r);
	}
	printf("{\"kind\":\"srq\",\"name\":\"%s\",\"srq\":{\"wqes\":%u,\"stride\":%u,\"head\":%u,\"tail\":%u,\"max_wr\":%u,\"max_sge\":%u}",
	       name, size / r.ds.stride, r.ds.stride, r.ds.head, r.ds.tail, r.c.srq.max_wr, r.c.srq.max_sge);
	put_recvs(w);
	printf(",\"complete_then_repost\":[");
	for (int i = 0; i < ndone; i++)
		printf("%s%d", comma(i), done[i]);
	printf("],\"errno\":%d", err);
	put_hex("ring", ring[0], size);
	put_untouched(ring[0], ring[1], size);
	put_hex("dbrec", dbrec, 4);
	puts("}");
}

static void recv_vectors(void)
{
	const struct req one = { .nsge = 1, .len = { 0x1028 } }, hole = { .nsge = 3, .len = { 5, 0, 7 } };
	const struct req list[] = { one, one, one, one };
	for (int max = 1; max <= 4; max *= 2)
		for (int n = 0; n <= max + 1; n++) { // max+1 is refused
			struct req q = { .nsge = n, .len = { 0x101, 0x102, 0x103, 0x104, 0x105 } };
			recv_vector(case_name("max_sge=%d/sges=%d", max, n), IBV_QPT_RC, max, 0, 1, &q);
		}
	recv_vector("max_sge=3/sges=3", IBV_QPT_RC, 3, 1, 1, &(struct req){ .nsge = 3, .len = { 1, 2, 3 } });
	recv_vector("zero-length-sge", IBV_QPT_RC, 1, 0, 1, &(struct req){ .nsge = 1 });
	recv_vector("zero-length-sge-in-list", IBV_QPT_RC, 4, 0, 1, &hole);
	recv_vector("grh-and-payload", IBV_QPT_UD, 2, 0, 1, &(struct req){ .nsge = 2, .len = { 40, 4096 } });
	recv_vector("one", IBV_QPT_UC, 1, 5, 1, &one);
	recv_vector("wrap/list", IBV_QPT_RC, 2, 6, 4, list);
	recv_vector("wrap16/list", IBV_QPT_RC, 1, 65534, 3, list);

	srq_vector("one", 1, 1, list, 0, NULL);
	srq_vector("three", 1, 3, list, 0, NULL);
	srq_vector("refused/full", 1, 4, list, 0, NULL);
	for (int n = 0; n <= 4; n++)
		srq_vector(case_name("max_sge=3/sges=%d", n), 3, 1, &(struct req){ .nsge = n, .len = { 1, 2, 3, 4 } }, 0, NULL);
	srq_vector("zero-length-sge-in-list", 3, 1, &hole, 0, NULL);
	srq_vector("reuse/in-order", 1, 3, list, 3, (int[]){ 0, 1, 2 });
	srq_vector("reuse/out-of-order", 1, 3, list, 3, (int[]){ 2, 0, 1 });
}

// --- kind "arm": ibv_req_notify_cq after ci completions and some events.

static void arm_vector(int ci, int events, bool solicited)
{
	uint8_t uar[2][PAGE], dbrec[8];
	struct rig r;
	for (int run = 0; run < 2; run++) {
		MUST(!rig_open(&r, (struct config){ .type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 }, .cqes = 7, .channel = true }));
		advance(&r, RQ, ci);
		for (int i = 0; i < events; i++) {
			struct ibv_cq *cq;
			void *arg;
			MUST(write(dev.event_fd, &dev.cq.user_handle, 8) == 8 && !ibv_get_cq_event(r.channel, &cq, &arg));
		}
		memset(r.dc.cq_uar, uar_fill[run], PAGE);
		MUST(!ibv_req_notify_cq(r.cq, solicited));
		memcpy(uar[run], r.dc.cq_uar, PAGE);
		memcpy(dbrec, r.dc.dbrec, 8);
		rig_close(&r);
	}
	printf("{\"kind\":\"arm\",\"name\":\"ci=%d/events=%d/solicited=%d\",\"cqn\":%d,\"ci\":%d,\"events\":%d,\"solicited\":%s",
	       ci, events, solicited, CQN, ci, events, truth(solicited));
	put_hex("dbrec", dbrec, 8);
	put_uar(uar[0], uar[1]);
	puts("}");
}

// --- kind "cqe": requests are posted at index pi (the CQ's consumer index is
// pi too), one CQE is written, and ibv_poll_cq is called. The CQE is this
// program's idea of an adapter's; the wc is libmlx5's reading of it.

struct cqe_case {
	enum ibv_qp_type type; // default RC
	enum queue queue;
	int pi, n, cqe_size;   // n defaults to 1
	struct req req[MAX_WRS];
	int opcode, which;     // the CQE's opcode, and the request that it names
	uint32_t bytes, imm, flags_rqpn;
	uint16_t slid;
	uint8_t ml_path, syndrome, vendor, own_xor;
	bool scatter, unknown_uidx;
};

static void cqe_vector(const char *name, struct cqe_case c)
{
	struct ibv_sge sge[MAX_WRS][MAX_SGES];
	struct ibv_wc wc[2];
	struct rig r;
	uint8_t cqe[128], dbrec[8];
	int polled, index[MAX_WRS];
	c.type = c.type ?: IBV_QPT_RC;
	c.n = c.n ?: 1;
	for (int run = 1; run >= 0; run--) {
		MUST(!rig_open(&r, (struct config){ .type = c.type, .cap = { 8, c.queue == SRQ ? 0 : 8, 4, 4 }, .cqes = 7,
				.srq = { c.queue == SRQ ? 7 : 0, 3 }, .cqe_size = c.cqe_size, .decoys = 3 }));
		advance(&r, c.queue, c.pi);
		memset(data, ring_fill[run], sizeof data);
		int wqe_opcode = 0;
		if (c.queue == SQ) {
			for (int k = 0; k < c.n; k++) {
				struct ibv_send_wr w, *bad;
				make_send(&w, sge[k], &c.req[k], k, c.type == IBV_QPT_UD ? r.ah : NULL, true);
				index[k] = sq_pi(&r);
				MUST(!ibv_post_send(r.qp, &w, &bad));
			}
			wqe_opcode = ((uint8_t *)r.dq.sq.buf)[index[c.which] % r.dq.sq.wqe_cnt * BLOCK + 3];
		} else {
			struct ibv_recv_wr w[MAX_WRS];
			make_recvs(w, sge, c.req, c.n, true);
			MUST(!post_recv(&r, w));
			for (int k = 0; k < c.n; k++)
				index[k] = c.queue == SRQ ? srq_pop(&r) : (uint16_t)(c.pi + k);
		}

		struct mlx5_cqe64 *e = put_cqe(&r, c.opcode, wqe_opcode, index[c.which], c.bytes);
		e->imm_inval_pkey = htobe32(c.imm);
		e->flags_rqpn = htobe32(c.flags_rqpn);
		e->slid = htobe16(c.slid);
		e->ml_path = c.ml_path;
		e->op_own ^= c.own_xor;
		((struct mlx5_err_cqe *)e)->syndrome = c.syndrome;
		((struct mlx5_err_cqe *)e)->vendor_err_synd = c.vendor;
		if (c.unknown_uidx)
			e->srqn_uidx = htobe32(0x123456);
		if (c.scatter) { // up to 32 bytes lie over the CQE's first half, up to 64 before it
			uint8_t *p = (uint8_t *)(c.bytes > 32 ? e - 1 : e);
			e->op_own |= c.bytes > 32 ? MLX5_INLINE_SCATTER_64 : MLX5_INLINE_SCATTER_32;
			for (uint32_t i = 0; i < c.bytes; i++)
				p[i] = i + 1;
		}
		memcpy(cqe, (uint8_t *)(e + 1) - r.dc.cqe_size, r.dc.cqe_size);
		memset(&wc[run], ring_fill[run], sizeof wc[run]);
		polled = ibv_poll_cq(r.cq, 1, &wc[run]);
		memcpy(dbrec, r.dc.dbrec, 8);
		rig_close(&r);
	}

	const char *queue = (const char *[]){ "sq", "rq", "srq" }[c.queue];
	printf("{\"kind\":\"cqe\",\"name\":\"%s/%s/%s\",\"queue\":\"%s\"", type_name(c.type), queue, name, queue);
	put_qp(&r);
	printf(",\"cq\":{\"entries\":%u,\"cqe_size\":%u,\"ci\":%d},\"posted\":[", r.dc.cqe_cnt, r.dc.cqe_size, c.pi);
	for (int k = 0; k < c.n; k++) {
		printf("%s{\"op\":\"%s\",\"index\":%d", comma(k), c.queue == SQ ? wr_names[c.req[k].op] : "RECV", index[k]);
		put_u64("wr_id", wr_id(k));
		printf(",\"lens\":[");
		for (int i = 0; i < c.req[k].nsge; i++)
			printf("%s%u", comma(i), c.req[k].len[i]);
		printf("]}");
	}
	putchar(']');
	put_hex("cqe", cqe, r.dc.cqe_size);
	printf(",\"polled\":%d", polled);
	if (polled == 1) { // a field that libmlx5 did not set is left out
		printf(",\"wc\":{\"status\":%d,\"status_text\":\"%s\"", wc->status, ibv_wc_status_str(wc->status));
		put_u64("wr_id", wc->wr_id);
#define FIELD(f) if (wc[0].f == wc[1].f) printf(",\"" #f "\":%u", (unsigned)wc->f)
		FIELD(opcode); FIELD(vendor_err); FIELD(byte_len); FIELD(qp_num); FIELD(src_qp);
		FIELD(wc_flags); FIELD(pkey_index); FIELD(slid); FIELD(sl); FIELD(dlid_path_bits);
		if (wc->wc_flags & IBV_WC_WITH_INV)
			FIELD(invalidated_rkey);
		if (!(wc->wc_flags & IBV_WC_WITH_INV) && wc[0].imm_data == wc[1].imm_data)
			printf(",\"imm\":%u", be32toh(wc->imm_data));
		putchar('}');
	}
	if (c.scatter) {
		printf(",\"buffers\":[");
		for (int i = 0; i < c.req[c.which].nsge; i++) {
			printf("%s", comma(i));
			hex(data[c.which][i], c.req[c.which].len[i]);
		}
		putchar(']');
		if (data[c.which][0][0] != 1)
			put_quirk("copied from the wrong offset; the payload is 01 02 03 and so on");
		else if (c.queue != SQ && c.bytes > 17 && c.bytes <= 32 && wc->status == IBV_WC_SUCCESS)
			put_quirk("src_qp, slid, sl, dlid_path_bits and the GRH flag are read from payload bytes");
	}
	if (c.queue == RQ && c.which)
		put_quirk("the CQE names the second receive; release 44 reports the oldest, release 65 follows the counter");
	put_hex("dbrec", dbrec, 8);
	puts("}");
}

#define CQEV(name, ...) cqe_vector(name, (struct cqe_case){ __VA_ARGS__ })

static void cqe_vectors(void)
{
	enum { S = IBV_SEND_SIGNALED, RC = IBV_QPT_RC, UC = IBV_QPT_UC, UD = IBV_QPT_UD, GOT = MLX5_CQE_RESP_SEND };
	const struct req send = { IBV_WR_SEND, S, 1, { 64 } }, buf = { .nsge = 1, .len = { 1024 } };

	for (int op = 0; op < LEN(wr_names); op++) {
		uint32_t len = is_atomic(op) ? 8 : 0x123;
		if (wr_names[op])
			CQEV(wr_names[op], .pi = op % 8, .bytes = op == IBV_WR_LOCAL_INV ? 0 : len,
			     .req = { { op, S, op != IBV_WR_LOCAL_INV, { len } } });
	}
	CQEV("SEND", UD, .req = { send });
	CQEV("SEND/cqe128", .cqe_size = 128, .pi = 3, .req = { send });
	CQEV("after-unsignaled", .n = 3, .which = 2,
	     .req = { { IBV_WR_SEND, 0, 1, { 1 } }, { IBV_WR_RDMA_WRITE, 0, 4, { 1, 2, 3, 4 } }, send });
	CQEV("second-lap", .pi = 8, .req = { send });
	CQEV("third-lap", .pi = 17, .req = { send });
	CQEV("wrap16", .pi = 65535, .n = 2, .which = 1, .req = { send, send });
	CQEV("not-ours/first-lap", .own_xor = 1, .req = { send });
	CQEV("not-ours/second-lap", .pi = 8, .own_xor = 1, .req = { send });
	CQEV("not-ours/invalid-opcode", .opcode = MLX5_CQE_INVALID, .req = { send });
	CQEV("unknown-uidx", .unknown_uidx = true, .req = { send });
	CQEV("READ/scatter32", .scatter = true, .bytes = 24, .req = { { IBV_WR_RDMA_READ, S, 2, { 10, 14 } } });
	CQEV("READ/scatter32-wrap", .pi = 31, .scatter = true, .bytes = 32, .req = { { IBV_WR_RDMA_READ, S, 4, { 8, 8, 8, 8 } } });
	CQEV("READ/scatter32/cqe128", .pi = 1, .cqe_size = 128, .scatter = true, .bytes = 8, .req = { { IBV_WR_RDMA_READ, S, 1, { 8 } } });
	CQEV("READ/scatter64", .pi = 1, .cqe_size = 128, .scatter = true, .bytes = 64, .req = { { IBV_WR_RDMA_READ, S, 1, { 64 } } });
	CQEV("CAS/scatter32", .scatter = true, .bytes = 8, .req = { { IBV_WR_ATOMIC_CMP_AND_SWP, S, 1, { 8 } } });
	CQEV("FAA/scatter32", .scatter = true, .bytes = 8, .req = { { IBV_WR_ATOMIC_FETCH_AND_ADD, S, 1, { 8 } } });

	for (enum queue q = RQ; q <= SRQ; q++) {
		CQEV("SEND", RC, q, .opcode = GOT, .bytes = 0x123, .req = { buf });
		CQEV("SEND/empty", RC, q, .opcode = GOT, .req = { buf });
		CQEV("SEND/solicited", RC, q, .opcode = GOT, .own_xor = 2, .bytes = 100, .req = { buf });
		CQEV("SEND_IMM", RC, q, .pi = 1, .opcode = MLX5_CQE_RESP_SEND_IMM, .bytes = 100, .imm = 0x91929394, .req = { buf });
		CQEV("SEND_INV", RC, q, .pi = 2, .opcode = MLX5_CQE_RESP_SEND_INV, .bytes = 100, .imm = 0x81828384, .req = { buf });
		CQEV("WRITE_IMM", RC, q, .pi = 9, .opcode = MLX5_CQE_RESP_WR_IMM, .bytes = 1 << 20, .imm = 0x91929394, .req = { buf });
		CQEV("counter-names-second", RC, q, .n = 2, .which = 1, .opcode = GOT, .bytes = 100, .req = { buf, buf });
		CQEV("scatter32/1", RC, q, .opcode = GOT, .scatter = true, .bytes = 1, .req = { { .nsge = 1, .len = { 8 } } });
		CQEV("scatter32/32", RC, q, .opcode = GOT, .scatter = true, .bytes = 32, .req = { { .nsge = 3, .len = { 5, 20, 16 } } });
		CQEV("scatter32/imm", RC, q, .opcode = MLX5_CQE_RESP_SEND_IMM, .imm = 0x91929394, .scatter = true, .bytes = 16,
		     .req = { { .nsge = 1, .len = { 16 } } });
		CQEV("scatter32/cqe128", RC, q, .cqe_size = 128, .opcode = GOT, .scatter = true, .bytes = 20, .req = { { .nsge = 1, .len = { 24 } } });
		CQEV("scatter64/33", RC, q, .cqe_size = 128, .opcode = GOT, .scatter = true, .bytes = 33, .req = { { .nsge = 1, .len = { 40 } } });
		CQEV("scatter64/64", RC, q, .cqe_size = 128, .opcode = GOT, .scatter = true, .bytes = 64, .req = { { .nsge = 2, .len = { 30, 34 } } });
		CQEV("error/flush", RC, q, .pi = 3, .opcode = MLX5_CQE_RESP_ERR, .syndrome = 0x05, .vendor = 0xf9, .req = { buf });
		CQEV("error/length", RC, q, .opcode = MLX5_CQE_RESP_ERR, .syndrome = 0x01, .vendor = 0xd7, .req = { buf });
		CQEV("error/protection", RC, q, .opcode = MLX5_CQE_RESP_ERR, .syndrome = 0x04, .vendor = 0x33, .req = { buf });
	}
	CQEV("scatter32/too-long", RC, RQ, .opcode = GOT, .scatter = true, .bytes = 32, .req = { { .nsge = 4, .len = { 4, 4, 4, 4 } } });
	CQEV("wrap16", RC, RQ, .pi = 65536, .opcode = GOT, .bytes = 100, .req = { buf });
	CQEV("SEND", UC, RQ, .opcode = GOT, .bytes = 100, .req = { buf });
	for (uint32_t g = 0; g < 4; g++) // flags_rqpn: GRH in bits 29:28, SL in 27:24, then the source QP
		CQEV(case_name("SEND/grh=%u", g), UD, RQ, .opcode = GOT, .bytes = 140, .imm = 3, .slid = 0x1234,
		     .ml_path = 0x80 | g, .flags_rqpn = g << 28 | (12 + g) << 24 | 0xb1b2b3, .req = { buf });
	CQEV("SEND_IMM", UD, RQ, .opcode = MLX5_CQE_RESP_SEND_IMM, .bytes = 140, .imm = 0x91929394, .slid = 7,
	     .flags_rqpn = 0x01b1b2b3, .req = { buf });

	static const uint8_t syndromes[] = { // the last two are not assigned
		0x01, 0x02, 0x04, 0x05, 0x06, 0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x22, 0x03, 0x7f,
	};
	for (int i = 0; i < LEN(syndromes); i++)
		CQEV(case_name("error/syndrome=0x%02x", syndromes[i]), .pi = i, .opcode = MLX5_CQE_REQ_ERR,
		     .syndrome = syndromes[i], .vendor = 0x80 + i, .req = { send });
}

// --- kinds "context", "create_qp", "create_cq" and "create_srq": what was
// asked for, what libmlx5 told the kernel (cmd, drv), and what it granted.

static void create_qp_vector(enum ibv_qp_type type, struct ibv_qp_cap cap, bool srq)
{
	struct rig r;
	int err = rig_open(&r, (struct config){ .type = type, .cap = cap, .cqes = 1, .srq = { srq, 1 } });
	printf("{\"kind\":\"create_qp\",\"name\":\"%s/%u-%u-%u-%u-%u%s\",\"type\":\"%s\",\"with_srq\":%s", type_name(type),
	       cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data,
	       srq ? "/srq" : "", type_name(type), truth(srq));
	put_cap("asked", cap);
	printf(",\"errno\":%d", err);
	if (!err) {
		struct mlx5_ib_create_qp *d = &dev.qp_drv;
		uint64_t sq = (uintptr_t)r.dq.sq.buf - d->buf_addr;
		put_cap("cmd", (struct ibv_qp_cap){ dev.qp.max_send_wr, dev.qp.max_recv_wr, dev.qp.max_send_sge,
						    dev.qp.max_recv_sge, dev.qp.max_inline_data });
		printf(",\"drv\":{\"sq_wqe_count\":%u,\"rq_wqe_count\":%u,\"rq_wqe_shift\":%u,\"flags\":%u,\"uidx\":%u,\"bfreg_index\":%u}",
		       d->sq_wqe_count, d->rq_wqe_count, d->rq_wqe_shift, d->flags, d->uidx, d->bfreg_index);
		printf(",\"rq_offset\":%" PRIu64 ",\"sq_offset\":%" PRIu64 ",\"buf_bytes\":%" PRIu64,
		       (uint64_t)((uintptr_t)r.dq.rq.buf - d->buf_addr), sq, sq + d->sq_wqe_count * BLOCK);
		put_cap("granted", r.c.cap);
		if (r.c.cap.max_inline_data > MAX_SQ_DESC)
			put_quirk("max_inline underflowed to -4");
	}
	puts("}");
	rig_close(&r);
}

static void create_vectors(void)
{
	static const struct ibv_qp_cap caps[] = {
		{ 1, 1, 1, 1, 0 }, { 3, 3, 1, 2, 0 }, { 16, 16, 1, 1, 60 }, { 16, 16, 1, 1, 61 },
		{ 100, 100, 4, 3, 0 }, { 100, 500, 5, 5, 200 }, { 1024, 1024, 1, 1, 32 }, { 128, 128, 30, 32, 0 },
		{ 16, 0, 1, 0, 0 }, { 0, 16, 0, 1, 0 }, { 16, 16, 0, 0, 0 }, { 8192, 32768, 1, 1, 0 },
		{ 16, 16, 1, 1, 828 }, { 16, 16, 1, 1, 829 }, { 16, 16, 1, 1, 957 },
		{ 8193, 1, 1, 1, 0 }, { 1, 32769, 1, 1, 0 }, { 1, 1, 1, 33, 0 },
	};
	struct rig r;
	for (int i = 0; i < LEN(caps); i++) {
		create_qp_vector(IBV_QPT_RC, caps[i], false);
		create_qp_vector(IBV_QPT_UD, caps[i], false);
	}
	create_qp_vector(IBV_QPT_UC, caps[5], false);
	create_qp_vector(IBV_QPT_RC, caps[5], true);

	static const int cqes[] = { 0, 1, 2, 7, 8, 100, 1024, 65535 };
	for (int size = 64; size <= 128; size *= 2)
		for (int i = 0; i < LEN(cqes); i++) {
			int err = rig_open(&r, (struct config){ .cqes = cqes[i], .cqe_size = size == 64 ? 0 : size });
			printf("{\"kind\":\"create_cq\",\"name\":\"%d/size=%d\",\"asked\":{\"cqe\":%d,\"cqe_size\":%d},\"errno\":%d",
			       cqes[i], size, cqes[i], size, err);
			if (!err) {
				printf(",\"cmd\":{\"cqe\":%u},\"drv\":{\"cqe_size\":%u,\"flags\":%u},\"entries\":%u,\"buf_bytes\":%u,\"granted\":{\"cqe\":%d}",
				       dev.cq.cqe, dev.cq_drv.cqe_size, dev.cq_drv.flags, r.dc.cqe_cnt, r.dc.cqe_cnt * size, r.cq->cqe);
				put_hex("first_entry", r.dc.buf, size);
			}
			puts("}");
			rig_close(&r);
		}

	static const struct ibv_srq_attr srqs[] = {
		{ 1, 0 }, { 1, 1 }, { 3, 2 }, { 4, 3 }, { 100, 4 }, { 1024, 1 }, { 1023, 31 },
		{ 16383, 1 }, { 16384, 1 }, { 32767, 1 }, { 32769, 1 }, { 1, 33 },
	};
	for (int i = 0; i < LEN(srqs); i++) {
		int err = rig_open(&r, (struct config){ .cqes = 1, .srq = srqs[i] });
		printf("{\"kind\":\"create_srq\",\"name\":\"%u-%u\",\"asked\":{\"max_wr\":%u,\"max_sge\":%u},\"errno\":%d",
		       srqs[i].max_wr, srqs[i].max_sge, srqs[i].max_wr, srqs[i].max_sge, err);
		if (!err)
			printf(",\"cmd\":{\"max_wr\":%u,\"max_sge\":%u},\"drv\":{\"flags\":%u,\"uidx\":%u},\"stride\":%u,\"head\":%u,"
			       "\"tail\":%u,\"buf_bytes\":%u,\"granted\":{\"max_wr\":%u,\"max_sge\":%u}",
			       dev.srq.max_wr, dev.srq.max_sge, dev.srq_drv.flags, dev.srq_drv.uidx, r.ds.stride, r.ds.head,
			       r.ds.tail, (dev.srq.max_wr + 1) * r.ds.stride, r.c.srq.max_wr, r.c.srq.max_sge);
		puts("}");
		rig_close(&r);
	}

	printf("{\"kind\":\"context\",\"name\":\"limits\",\"bf_reg_size\":%d,\"max_sq_desc_sz\":%d,\"max_rq_desc_sz\":%d,"
	       "\"max_send_wqebb\":%d,\"max_recv_wr\":%d,\"max_srq_recv_wr\":%d,\"cqe_version\":1",
	       BF_REG_SIZE, MAX_SQ_DESC, MAX_RQ_DESC, MAX_WQES, MAX_WQES, MAX_WQES);
	put_hex("get_context_drv", &dev.ctx_drv, sizeof dev.ctx_drv);
	puts("}");
}

// --- kind "bind": a type 2 window is bound at producer index pi. The library
// reads only the keys and the type of the window and the region.

static void bind_vector(int pi, unsigned access)
{
	static uint8_t wqe[2][3 * BLOCK];
	struct ibv_mr mr = { .lkey = 0x0a0b0c10 };
	struct ibv_mw mw = { .rkey = 0x818283ff, .type = IBV_MW_TYPE_2 };
	struct ibv_send_wr *bad, w = {
		.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED,
		.bind_mw = { &mw, ibv_inc_rkey(mw.rkey), { &mr, 0x00007f1122334050, 0x12345, access } },
	};
	struct rig r;
	for (int run = 0; run < 2; run++) {
		MUST(!rig_open(&r, (struct config){ .type = IBV_QPT_RC, .cap = { 8, 4, 6, 1, 300 }, .cqes = 7 }));
		advance(&r, SQ, pi);
		int size = r.dq.sq.wqe_cnt * BLOCK;
		memset(r.dq.sq.buf, ring_fill[run], size);
		mr.pd = mw.pd = r.pd;
		MUST(!ibv_post_send(r.qp, &w, &bad) && (uint16_t)(sq_pi(&r) - pi) == 3);
		unwrap(wqe[run], r.dq.sq.buf, size, pi * BLOCK, sizeof wqe[run], ring_fill[run]);
		rig_close(&r);
	}
	printf("{\"kind\":\"bind\",\"name\":\"pi=%d/access=%u\",\"pi\":%d", pi, access, pi);
	put_qp(&r);
	printf(",\"wrs\":[{\"op\":\"BIND\",\"signaled\":true,\"invalidate_rkey\":%u,\"rkey\":%u,\"access\":%u", mw.rkey, w.bind_mw.rkey, access);
	put_sges(&(struct ibv_sge){ w.bind_mw.bind_info.addr, w.bind_mw.bind_info.length, mr.lkey }, 1);
	printf("}]");
	put_hex("wqe", wqe[0], sizeof wqe[0]);
	put_untouched(wqe[0], wqe[1], sizeof wqe[0]);
	puts("}");
}

static void vectors(void)
{
	send_vectors();
	recv_vectors();
	for (int events = 0; events <= 4; events++)
		for (int solicited = 0; solicited < 2; solicited++)
			arm_vector(3 * events, events, solicited);
	arm_vector(0x010203, 1, false);
	arm_vector(0x1000002, 2, true); // the index has 24 bits
	cqe_vectors();
	create_vectors();
	for (int i = 0; i < 4; i++)
		bind_vector(61 + i, i < 3 ? IBV_ACCESS_REMOTE_WRITE << i : 15);
}
