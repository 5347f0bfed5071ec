//go:build judge && linux

package simrun_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// sockets defines the shell functions round testdata/sockets.py. A server runs until the script ends.
const sockets = `
	at() { where=$1; shift; if [ $where = here ]; then exec "$@"; else exec doorbell sim on $where -- "$@"; fi; }
	try() { where=$1; shift; (at $where /usr/bin/python3 -IS sockets.py "$@"); }
	servers=
	serve() {
		at $1 /usr/bin/python3 -IS sockets.py serve $2 $3 & servers="$servers $!"
		trap 'kill $servers' EXIT
		await test -e $2.visits
	}
`

// dialogue is a script whose lines may end with " => " and what they must print.
type dialogue string

// split returns the script, and all that it must print.
func (d dialogue) split() (script, want string) {
	for line := range strings.Lines(string(d)) {
		command, answer, isQuestion := strings.Cut(strings.TrimSpace(line), " => ")
		if isQuestion {
			want += command + " => " + answer + "\n"
			command = fmt.Sprintf(`echo "%s => $(%[1]s)"`, command)
		}
		script += command + "\n"
	}
	return sockets + script, want
}

func (p place) same(got, want string) {
	p.Helper()
	if got != want {
		p.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestJudgeTCPFollowsTheFabric(t *testing.T) {
	for topology, d := range map[string]dialogue{
		"star:3": `
			try here connect host2 7000 => ECONNREFUSED
			serve host0 zero 7000
			serve host1 one 7000
			serve here login 7000
			try host1 connect host0 7000 => zero
			try host1 connect localhost 7000 => one
			try host0 sendto host1 7000 => one
			try host0 connect 2001:db8:a00::2 7000 => one
			try here connect host1 7000 => one
			try host2 bind 10.0.0.1 0 => EADDRNOTAVAIL
			doorbell sim fault cut=host1
			WAIT=0.5 try host0 connect host1 7000 => silence
			WAIT=0.5 try here connect host1 7000 => silence
			try host1 connect login 7000 => login
			try host2 connect host0 7000 => zero
			doorbell sim fault kill=host0
			WAIT=0.5 try host2 connect host0 7000 => silence`,
		"roce:1+1": `
			serve host0 zero 7000
			try host1 connect host0 7000 => zero
			doorbell sim fault cut=host0,for=1s
			await on host0 'ip link show eth0 | grep -q LOWER_UP'
			try host1 connect host0 7000 => zero`,
		// Every host keeps its link, and the two under one switch are cut off from the others.
		"fattree:4": `
			serve 0 zero 7000
			try 15 connect 10.0.0.1 7000 => zero
			doorbell sim fault cut=edge-0-0:3
			try 15 connect 10.0.0.1 7000 => zero
			doorbell sim fault cut=edge-0-0:4
			WAIT=0.5 try 15 connect 10.0.0.1 7000 => silence
			try 1 connect 10.0.0.1 7000 => zero`,
		"rail:2x2": `
			serve gpu0 zero 7000
			doorbell sim fault 'cut=gpu1 mlx5_0'
			await on gpu1 'ip route get 10.0.0.1 | grep -q ib1'
			try gpu1 connect gpu0 7000 => zero`,
	} {
		t.Run(topology, func(t *testing.T) {
			p := newPlace(t)
			script, want := d.split()
			p.same(p.run("-q --topology "+topology, script), want)
		})
	}
}

// The test's own network namespace plays the machine's network. A server there
// has an address of its own, and by chance those of host1 too.
func TestJudgeTheMachinesNetwork(t *testing.T) {
	const machine = `
		for address in 192.0.2.1 10.0.0.2 2001:db8:a00::2; do ip address add $address dev lo; done
		serve here machine 7000
		doorbell sim run -q $0 -- sh inside`
	for flag, d := range map[string]dialogue{
		"--share-network=false": `
			try here connect 192.0.2.1 7000 => ENETUNREACH
			try here sendto 192.0.2.1 7000 => ENETUNREACH
			try here connect 127.0.0.1 7000 => ECONNREFUSED
			try here connect 10.0.0.2 7000 => ECONNREFUSED
			try host0 connect 192.0.2.1 7000 => ENETUNREACH
			try host0 connect 127.0.0.1 7000 => ECONNREFUSED
			try host0 connect 10.0.0.2 7000 => ECONNREFUSED`,
		"--share-network": `
			try here connect 192.0.2.1 7000 => machine
			try here connect 127.0.0.1 7000 => machine
			try host0 connect 192.0.2.1 7000 => machine
			try host0 sendto 192.0.2.1 7000 => machine
			try host0 connect 127.0.0.1 7000 => machine
			try here connect 10.0.0.2 7000 => ECONNREFUSED
			try here bind 10.0.0.2 0 => EADDRNOTAVAIL
			serve host1 one 7000
			try here connect 10.0.0.2 7000 => one
			try here connect ::ffff:10.0.0.2 7000 => one
			try here sendto 10.0.0.2 7000 => one
			try here sendmsg 10.0.0.2 7000 => one
			try here sendmmsg 10.0.0.2,10.0.0.2 7000 => one
			try here sendmmsg 10.0.0.2,192.0.2.1 7000 => ENETUNREACH
			try here sendmmsg 192.0.2.1,10.0.0.2 7000 => ENETUNREACH
			try host0 sendmmsg 10.0.0.2,192.0.2.1 7000 => ENETUNREACH
			try host0 connect host1 7000 => one
			try host0 connect 2001:db8:a00::2 7000 => one
			try host1 connect 127.0.0.1 7000 => one
			WAIT=0.5 try here sendto 2001:db8:a00::2 7000 => ENETUNREACH
			mpiexec.mpich -n 2 hostname | sort | xargs => host0 host1
			mpiexec.openmpi -n 2 hostname | sort | xargs => host0 host1`,
	} {
		t.Run(flag, func(t *testing.T) {
			p := newPlace(t)
			script, want := d.split()
			p.check(os.WriteFile(filepath.Join(p.dir, "inside"), []byte(prelude+script), 0o600))
			p.same(p.exits(0, p.command("sh", "-c", prelude+sockets+machine, flag)), want)
			p.has(p.read("machine.visits"), strings.Count(want, "=> machine"), "visit")
		})
	}
}

// On a shared network a start hangs if the thread that sends the filter's listener is under that filter.
// With --each the stage lives on, so its threads can be counted.
func TestJudgeOnlyOneThreadOfTheStageIsFiltered(t *testing.T) {
	const count = `[ $DOORBELL_RANK = 0 ] || exit 0
		unfiltered=$(grep Seccomp_filters /proc/$RUN/status)
		for child in $(grep -ls "^PPid:.$RUN$" /proc/[0-9]*/status | xargs dirname); do
			grep -qs ^doorbell-sim-run-stage $child/cmdline || continue
			echo filtered $(grep -h Seccomp_filters $child/task/*/status | grep -cvxF "$unfiltered")
		done`
	p := newPlace(t)
	for range 10 { // the runtime does not always need a new thread
		run := p.command("sh", "-c", `RUN=$$ exec doorbell sim run -q --topology star:8 --each -- sh -c "$0"`, count)
		p.same(p.exits(0, run), "host0: filtered 1\n")
	}
}
