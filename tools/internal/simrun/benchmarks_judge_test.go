//go:build judge && linux

package simrun_test

import "testing"

func TestJudgeQperf(t *testing.T) {
	// qperf's clock ticks every 10 ms, and a transfer within one tick has a rate of 0. The client stops
	// its clock once it has posted all, with 1,024 in flight, so the others must take longer than a tick.
	for name, tc := range map[string]struct{ topology, options string }{
		"by LID": {"pair", ""}, "rdma_cm": {"pair", "-cm1"}, "RoCE": {"roce:2", "-cm1"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlace(t)
			c := p.runCounted("--topology "+tc.topology, "between qperf 'qperf host0 -to 120 -n 3000 -m 65536 -vvs "+tc.options+" rc_bw quit'")
			p.has(c.output, 1, `^ +bw += +[1-9]`, `send_msgs += +3,?000 `, `recv_msgs += +3,?000 `)
			c.carried("host1", "host0", 3000*65536)
		})
	}
}

func TestJudgeFio(t *testing.T) {
	const fio = "fio --ioengine=rdma --port=8998 --bs=64k --size=1m "
	for _, tc := range []struct{ verb, from, to string }{{"write", "host1", "host0"}, {"read", "host0", "host1"}, {"send", "host1", "host0"}} {
		t.Run(tc.verb, func(t *testing.T) {
			p := newPlace(t)
			// The server has no TCP socket, and says when it listens.
			c := p.runCounted("", `server_listens() { grep -qs 'waiting for connection' server.out; }
				between 'stdbuf -oL `+fio+`--name=server --rw=read --iodepth=16' '`+fio+`--name=client --rw=write --hostname=host0 --verb=`+tc.verb+`'`)
			p.has(c.output, 2, `^(client|server): .* err= 0:`)
			p.has(c.output, 1, `WRITE: .* io=1024KiB`)
			c.carried(tc.from, tc.to, 1<<20)
		})
	}
}
