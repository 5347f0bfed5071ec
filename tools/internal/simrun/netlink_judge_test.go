//go:build judge && linux

package simrun_test

import "testing"

func TestJudgeRDMALink(t *testing.T) {
	for topology, port := range map[string]string{
		"pair":   `subnet_prefix fe80:0000:0000:0000 lid 3 sm_lid 1 lmc 0 state ACTIVE physical_state LINK_UP`,
		"roce:2": `state ACTIVE physical_state LINK_UP netdev eth0`,
	} {
		p := newPlace(t)
		output := p.run("--topology "+topology, `on host1 'rdma dev; rdma link; rdma system; rdma statistic show link mlx5_0/1
			echo sysfs $(cat /sys/class/infiniband/mlx5_0/fw_ver /sys/class/infiniband/mlx5_0/node_guid)
			! rdma dev set mlx5_0 name other'`)
		p.has(output, 1, `^\d+: `, `^link mlx5_0/1 `+port+` $`, `^netns shared`, `^link mlx5_0/1 .* out_of_buffer 0 `, `Operation not permitted`,
			`^sysfs `+matches(output, `^0: mlx5_0: node_type ca fw (\S+) node_guid (\S+) `)[0]+`$`)
	}
}

func TestJudgeRDMAResources(t *testing.T) {
	p := newPlace(t)
	output := p.run("", `on host0 '
		ibv_srq_pingpong -e -q 100 -s 1000 >/dev/null & pingpong=$!
		rping -s -a 10.0.0.1 -p 7000 & rping=$!
		until [ -n "$(ss -Hltn)" ] && rdma res show cm_id | grep -q LISTEN; do sleep 0.02; done
		rdma res
		for kind in qp cq mr pd srq ctx cm_id; do rdma res show $kind | sed "s/ pid $pingpong / pid PINGPONG /; s/ pid $rping / pid RPING /"; done
		echo one $(rdma res show qp link mlx5_0/1 lqpn 300)
		doorbell sim on host1 -- rdma res | sed "s/^/host1 /"
		kill $pingpong $rping
		until rdma res | grep -q "pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0 srq 0"; do sleep 0.02; done'`)
	p.has(output, 100, `^link mlx5_0/1 lqpn \d+ rqpn 0 type RC state INIT .* pdn \d pid PINGPONG comm ibv_srq_pingpon`)
	p.has(output, 1,
		`^0: mlx5_0: pd \d cq 1 qp 100 cm_id 1 mr 1 ctx \d srq 1 $`,
		`^host1 0: mlx5_0: pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0 srq 0 $`,
		`^dev mlx5_0 cqn 0 cqe 1023 users 200 .* pid PINGPONG `,
		`^dev mlx5_0 mrn 0 mrlen 1000 pdn \d pid PINGPONG `,
		`^dev mlx5_0 pdn \d users 102 ctxn \d pid PINGPONG `,
		`^dev mlx5_0 srqn 0 type BASIC lqpn 256-355 pdn \d pid PINGPONG `,
		`^dev mlx5_0 ctxn \d pid PINGPONG `,
		`^link mlx5_0/1 cm-idn \d state LISTEN ps TCP pid RPING comm rping src-addr 10.0.0.1:7000 `,
		`^one link mlx5_0/1 lqpn 300 rqpn 0 type RC `)
}
