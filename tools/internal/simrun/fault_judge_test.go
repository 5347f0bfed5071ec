//go:build judge && linux

package simrun_test

import "testing"

func TestJudgeStockProgramsMeetFaults(t *testing.T) {
	p := newPlace(t)
	const stock = "ibv_rc_pingpong -e -c -n 50"
	const counted = "await grep -x 3 /sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_errors" // sysfs lags
	output := p.run("--fault corrupt,to=host0,skip=20,count=3", both(stock, stock)+counted)
	p.has(output, 2, `^50 iters`)
	p.has(output, 1, `^3$`)

	p.has(p.exits(1, p.script("--fault drop=1", both(stock, stock))), 1, `^Failed status transport retry counter exceeded`, `^diagnosis: host1: .* a fault was injected`)
	p.has(p.run("--fault remove-device=1", "ibv_devices; ls /dev/infiniband"), 1, `mlx5_`, `^uverbs`, `^umad`)
	p.has(p.run("--fault cut=1", "ibv_devinfo"), 1, "PORT_ACTIVE", "PORT_DOWN")
	p.has(p.exits(1, p.script("--fault fail-calls=0,errno=EPERM", "ibv_rc_pingpong -d mlx5_0")), 1, `Couldn't get context`)
}

func TestJudgeAHungRunThatIsInterruptedGetsItsDiagnosis(t *testing.T) {
	const hang = `sent_data() { [ $(cat /sys/class/infiniband/mlx5_1/ports/1/counters/port_xmit_data) -gt $((before + 1000)) ]; }
		before=$(cat /sys/class/infiniband/mlx5_1/ports/1/counters/port_xmit_data)
		ibv_uc_pingpong -e -d mlx5_0 & server=$!
		await listening
		ibv_uc_pingpong -e -d mlx5_1 localhost & client=$!
		await sent_data
		trap 'kill $server $client; exit 9' INT
		kill -INT $PPID; wait`
	p := newPlace(t)
	p.has(p.exits(9, p.script("--fault drop,rate=1", hang)), 1, `^diagnosis: host1: send on UC QP .* was lost`)
}
