//go:build judge && linux

package simrun_test

import (
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func (p place) each(flags, script string) []string {
	return slices.Concat([]string{"doorbell", "sim", "run", "--each"}, strings.Fields(flags), []string{"--", "sh", "-c", prelude + script})
}

func TestJudgeEachHostIsAHost(t *testing.T) {
	const script = `device=/sys/class/infiniband/mlx5_0
		touch /dev/shm/$(hostname); ipcmk -M 4096 >/dev/null; touch ready$DOORBELL_RANK
		for rank in 0 1 2; do await test -e ready$rank; done
		echo is $(hostname) $DOORBELL_RANK/$DOORBELL_SIZE of $DOORBELL_HOSTS, $(ls /sys/class/infiniband) $(cat $device/node_desc)
		interface=$(ls $device/device/net)
		echo has $interface $(ip -4 -brief address show $interface | awk '{print $2, $3}') $(getent ahostsv4 host2 | head -1 | cut -d' ' -f1)
		[ "$(cat /sys/class/net/$interface/ifindex)" = "$(ip -o link show $interface | cut -d: -f1)" ]
		echo shares $(ls /dev/shm) $(ipcs -m | grep -c ^0x) $(stat -c %F /dev/infiniband/* | uniq)
		echo boot $(cat /proc/sys/kernel/random/boot_id)`
	for topology, device := range map[string]string{"star:3": "ib0", "roce:3": "eth0"} {
		p := newPlace(t)
		output := p.exits(0, p.command(p.each("--topology "+topology, script)...))
		for rank := range 3 {
			p.has(output, 1,
				fmt.Sprintf("^host%d: is host%[1]d %[1]d/3 of host0,host1,host2, mlx5_0 host%[1]d$", rank),
				fmt.Sprintf("^host%d: has %s UP 10.0.0.%d/24 10.0.0.3$", rank, device, rank+1),
				fmt.Sprintf("^host%d: shares host%[1]d 1 character special file$", rank))
		}
		if ids := slices.Compact(slices.Sorted(slices.Values(matches(output, `boot ([-0-9a-f]{36})$`)))); len(ids) != 3 {
			t.Errorf("the boot IDs are %v", ids)
		}
	}
}

func TestJudgeEachKeepsLinesAndStreams(t *testing.T) {
	p := newPlace(t)
	var stdout, stderr strings.Builder
	cmd := p.command(p.each("-q", `cat; head -c 100000 /dev/zero | tr '\0' $DOORBELL_RANK; echo; printf unfinished >&2`)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("input\n"), &stdout, &stderr
	p.check(cmd.Run())
	sorted := func(b *strings.Builder) string { return strings.Join(slices.Sorted(strings.Lines(b.String())), "") }
	if want := "host0: " + strings.Repeat("0", 1e5) + "\nhost0: input\nhost1: " + strings.Repeat("1", 1e5) + "\n"; sorted(&stdout) != want {
		t.Errorf("the output is %.200q", &stdout)
	}
	p.same(sorted(&stderr), "host0: unfinished\nhost1: unfinished\n")
}

func TestJudgeOneFailureEndsTheRun(t *testing.T) {
	p := newPlace(t)
	output := p.exits(7, p.command(p.each("--topology star:3", `case $DOORBELL_RANK in 1) exit 7;; 2) sleep 1000;; esac`)...))
	p.has(output, 1, "on host1 ended with status 7$", "stopping what still runs", "on host2 ended with status 143$")
	p.has(output, 0, "host0")
}

func TestJudgeManyHosts(t *testing.T) {
	p := newPlace(t)
	hosts := make([]string, 256)
	for i := range hosts {
		hosts[i] = fmt.Sprint(i)
	}
	output := p.exits(0, p.command(p.each("--topology fattree:12 --host "+strings.Join(hosts, ","),
		`read state </sys/class/infiniband/mlx5_0/ports/1/state; echo $DOORBELL_RANK/$DOORBELL_SIZE $state`)...))
	p.has(output, 256, `^host-\S+: \d+/256 4: ACTIVE$`)
	p.has(output, 1, ": 255/256")
}

func TestJudgeOnPassesStreamsSignalsAndStatus(t *testing.T) {
	p := newPlace(t)
	script, want := dialogue(`
		mkdir below; cd below
		echo input | WORD=word doorbell sim on HOST1 sh -c 'cat; printenv WORD DOORBELL_RANK; hostname' | xargs => input word 1 host1
		doorbell sim on 10.0.0.1 -- pwd -P | xargs basename => below
		on 1 'doorbell sim on 0 hostname' => host0
		umask 027; on 1 umask => 0027
		/dev/.doorbell/rsh -o BatchMode=yes user@host1 hostname => host1
		on 1 'echo error >&2; echo five >&5' 2>two 5>five; cat two five | xargs => error five
		doorbell sim on 1 sh -c 'cat /sys/class/infiniband/*/node_desc' => host1`).split()
	p.same(p.run("-q", script), want)
	p.exits(42, p.script("", "on 1 'exit 42'"))
	p.exits(128+int(syscall.SIGKILL), p.script("", "on 1 'kill -KILL $$'"))
	p.has(p.exits(1, p.script("", "on host7 true")), 1, `no host "host7"; its hosts are 0 \(host0\) to 1 \(host1\)`)
	p.has(p.exits(1, p.script("", "doorbell sim fault cut=host7")), 1, `^doorbell sim fault: .*host7`)
	p.has(p.exits(126, p.script("", "echo true >script; chmod +x script; doorbell sim on 1 ./script")), 1, "needs a #! line")
	for _, outside := range [][]string{{"on", "host0", "true"}, {"fault", "cut=0"}} {
		p.has(p.exits(1, p.command(append([]string{"doorbell", "sim"}, outside...)...)), 1, "only inside doorbell sim run")
	}

	const waiter = `trap 'exit 5' USR1; echo ready; while sleep 0.05; do :; done`
	for _, cmd := range []*exec.Cmd{p.command(p.each("", waiter)...), p.script("", `exec doorbell sim on 1 sh -c "`+waiter+`"`)} {
		rest := p.start(cmd)
		p.check(cmd.Process.Signal(syscall.SIGUSR1))
		_, err := io.Copy(io.Discard, rest)
		p.check(err)
		// With --each the signal may find the second copy before its trap.
		if err := cmd.Wait(); !slices.Contains([]int{5, 128 + int(syscall.SIGUSR1)}, cmd.ProcessState.ExitCode()) {
			t.Errorf("%.5q ends with %v after SIGUSR1", cmd.Args[5:], err)
		}
	}
}

// The output ends only when every process that holds it has.
func TestJudgeEveryProcessDiesWithDoorbell(t *testing.T) {
	p := newPlace(t)
	const script = `orphan() { setsid -f sh -c "trap '' TERM HUP; touch $1; exec sleep 1000"; }
		orphan login
		on host1 "setsid -f sh -c 'touch host1; exec sleep 1000'"
		on host0 'touch host0; exec sleep 1000' &
		for name in login host0 host1; do await test -e $name; done
		echo ready; exec sleep 1000`
	cmd := p.script("", script)
	rest := p.start(cmd)
	p.check(cmd.Process.Kill())
	_, err := io.Copy(io.Discard, rest)
	p.check(err)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != -1 {
		t.Errorf("doorbell ends with %v", err)
	}
}

func TestJudgeTrafficIsReported(t *testing.T) {
	p := newPlace(t)
	const overRDMA = "between 'ib_write_bw -n 5' 'ib_write_bw -n 5 host0' >/dev/null"
	output := p.run("--topology star:3", overRDMA)
	p.has(output, 1, `^host0: sent \d{2,4} bytes, received 3[23]\d{4} bytes$`, `^host1: sent 3[23]\d{4} bytes, received \d{2,4} bytes$`)
	p.has(output, 0, "host2", "nothing")
	p.same(p.run("", "between qperf 'qperf host0 -to 60 conf quit' >/dev/null; ibnetdiscover >/dev/null"), "nothing crossed the fabric over RDMA\n")
	p.same(p.run("-q", overRDMA), "")
}

func TestJudgeClusterWithoutPrivileges(t *testing.T) {
	p := newPlace(t)
	const script = `on host1 'id -u; grep Cap[EAI] /proc/self/status'
		mpirun.mpich -n 2 hostname
		between 'ibv_rc_pingpong -e -n 10' 'ibv_rc_pingpong -e -n 10 host0'`
	output := p.exits(0, p.command("unshare", "--map-user=65534", "--map-group=65534", "doorbell", "sim", "run", "sh", "-c", prelude+script))
	p.has(output, 1, "^65534$", "^host0$", "^host1$")
	p.has(output, 2, "^10 iters")
	p.has(output, 3, `^Cap...:\s0+$`)
}
