package main

import (
	"slices"
	"strings"
)

// prefixes rewrites the start of a C name, in lower case. The first match wins.
var prefixes = [][2]string{
	{"ib_uverbs_", ""}, {"ib_user_verbs_", ""}, {"uverbs_", ""},
	{"ib_user_mad_", "mad_"}, {"ib_user_", ""},
	{"mlx5_ib_uapi_", ""}, {"mlx5_ib_", ""}, {"mlx5_", ""}, {"rxe_", ""}, {"efa_ibv_", ""}, {"efa_", ""},
	{"rdma_user_cm_", "cm_"}, {"rdma_ucm_", "cm_"}, {"rdma_cm_", "cm_"},
	{"rdma_ps_", "cm_port_space_"}, {"rdma_option_", "cm_option_"}, {"rdma_mc_", "cm_"},
	{"rdma_driver_", "driver_"}, {"rdma_verbs_", "verbs_"}, {"rdma_max_", "cm_max_"},
	{"rdma_nldev_", "nl_"}, {"rdma_nl_nldev", "nl_devices"},
	{"ibv_qps_", "qp_state_"}, {"ibv_qp_", "qp_attr_"}, {"ibv_", ""},
	{"ib_path_", "path_"}, {"__kernel_", ""}, {"mminfo", "mmap_info"},
}

var initialisms = strings.Fields(`abi af ah av bf ca cm cq cqe cqn dc dci dct devx dgid dlid dm dma dmac ece fd fw gid grh
	guid hca hw ib id iova ip lid lmc mad mlid mlx5 mr mtu mw nc nl odp oui pcf pd pdn psn qp qpf qpn qpt rc rdma rmpp rnr rq rss rtr
	rts rxe sge sgid sl slid sm sq sqd sqe srd srq srqn srqt tcp tm tos tso uar uc ud udp uhw uid va vl wc wq wqe wr xrc xrcd`)

var spellings = map[string]string{
	"lkey": "LKey", "rkey": "RKey", "qkey": "QKey", "pkey": "PKey", "pkeys": "PKeys", "roce": "RoCE", "ipoib": "IPoIB",
}

func camel(name string) string {
	var out strings.Builder
	for word := range strings.SplitSeq(strings.ToLower(name), "_") {
		switch {
		case word == "":
		case spellings[word] != "":
			out.WriteString(spellings[word])
		case slices.Contains(initialisms, word):
			out.WriteString(strings.ToUpper(word))
		default:
			out.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	return out.String()
}

func goName(c string) string {
	c = strings.ToLower(c)
	for _, p := range prefixes {
		if rest, ok := strings.CutPrefix(c, p[0]); ok {
			return camel(p[1] + rest)
		}
	}
	return camel(c)
}
