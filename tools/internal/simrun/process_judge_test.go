//go:build judge && linux

package simrun_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestJudgeStreamsAndStatus(t *testing.T) {
	p := newPlace(t)
	var stdout, stderr strings.Builder
	cmd := p.command("sh", "-c", `exec doorbell sim run -q sh -c 'cat; echo "$1" >&2; echo three >&3; echo seven >&7; exit 42' sh --host 3>three 7>seven`)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("input"), &stdout, &stderr
	err := cmd.Run()
	if got := fmt.Sprint(err, " ", &stdout, " ", &stderr, p.read("three"), p.read("seven")); got != "exit status 42 input --host\nthree\nseven\n" {
		t.Errorf("got %q", got)
	}
	p.exits(128+int(syscall.SIGSEGV), p.script("", "ulimit -c 0; kill -SEGV $$"))
	p.has(p.exits(127, p.command("doorbell", "sim", "run", "ibv_devinf")), 1, `"ibv_devinf".*not found.*did you mean ibv_devinfo\?`)
	p.has(p.exits(127, p.command("sh", "-c", "PATH=$PWD doorbell sim run ibstat")), 1, `did you mean /usr/sbin/ibstat\?`)
	const script = `echo "$0" >script; chmod +x script; doorbell sim run ./script`
	p.has(p.exits(126, p.command("sh", "-c", script, "true")), 1, "exec format error; a script needs a #! line")
	p.has(p.exits(127, p.command("sh", "-c", script, "#!/missing")), 1, "not its interpreter")
}

// start returns when cmd has printed a line, with the rest of its output.
func (p place) start(cmd *exec.Cmd) io.Reader {
	p.Helper()
	stdout, err := cmd.StdoutPipe()
	p.check(err)
	p.check(cmd.Start())
	lines := bufio.NewReader(stdout)
	_, err = lines.ReadString('\n')
	p.check(err)
	return lines
}

func TestJudgeSignalsPassThrough(t *testing.T) {
	p := newPlace(t)
	// Python's handlers lack SA_RESTART, so this also needs EINTR from the read.
	// The line is printed once the read has begun.
	const blocked = `exec /usr/bin/python3 -u -c '
import os, signal, sys, threading, time
for s in 1, 2, 3, 10, 15: signal.signal(s, lambda number, _: sys.exit(number))
fd = os.open("/dev/infiniband/umad0", os.O_RDWR)
def announce(call="/proc/self/task/%d/syscall" % os.getpid()):
    while open(call).read().split()[1:2] != [hex(fd)]: time.sleep(0.01)
    print()
threading.Thread(target=announce, daemon=True).start()
os.read(fd, 320)'`
	for _, tc := range []struct {
		script string
		signal syscall.Signal
		want   int
	}{
		{blocked, syscall.SIGHUP, 1},
		{blocked, syscall.SIGINT, 2},
		{blocked, syscall.SIGQUIT, 3},
		{blocked, syscall.SIGUSR1, 10},
		{blocked, syscall.SIGTERM, 15},
		{"exec ibv_asyncwatch", syscall.SIGTERM, 128 + 15},
		{"exec ibv_asyncwatch", syscall.SIGKILL, -1},
		{"(await test ! -e /proc/$$; exec ibv_asyncwatch) & exit 3", syscall.SIGTERM, 3},
	} {
		cmd := p.script("", tc.script)
		rest := p.start(cmd)
		p.check(cmd.Process.Signal(tc.signal))
		_, err := io.Copy(io.Discard, rest) // ends only when every process has
		p.check(err)
		if err := cmd.Wait(); cmd.ProcessState.ExitCode() != tc.want {
			t.Errorf("%v to %q: %v, want exit status %d", tc.signal, tc.script, err, tc.want)
		}
	}
}

func TestJudgeRunUnderNohupSurvivesAHangup(t *testing.T) {
	p := newPlace(t)
	p.has(p.exits(0, p.command("nohup", "doorbell", "sim", "run", "--", "sh", "-c", "kill -HUP $PPID $$; ibv_devinfo")), 2, "PORT_ACTIVE")
}

// A terminal signals the whole foreground group, so passing Ctrl-C on would double it.
func TestJudgeCtrlCArrivesOnce(t *testing.T) {
	p := newPlace(t)
	const program = `exec /usr/bin/python3 -u -c '
import os, signal
typed = [signal.SIGINT, signal.SIGQUIT]
signal.pthread_sigmask(signal.SIG_BLOCK, typed + [signal.SIGTERM])
print("ready")
print("first", signal.sigwait(typed).name)
os.kill(os.getppid(), signal.SIGTERM)
print("next", signal.sigwait(typed + [signal.SIGTERM]).name)'`
	p.check(os.WriteFile(filepath.Join(p.dir, "program"), []byte(program), 0o600))
	for key, name := range map[byte]string{'C': "SIGINT", '\\': "SIGQUIT"} {
		cmd := p.command("script", "-qec", "exec doorbell sim run sh program", "/dev/null")
		keyboard, err := cmd.StdinPipe()
		p.check(err)
		screen := p.start(cmd)
		_, err = keyboard.Write([]byte{key & 0x1f})
		p.check(err)
		output, err := io.ReadAll(screen)
		p.check(errors.Join(err, cmd.Wait()))
		p.has(string(output), 1, "first "+name, "next SIGTERM")
	}
}

func TestJudgeAnInterruptFromKillArrivesInATerminal(t *testing.T) {
	p := newPlace(t)
	const program = `exec /usr/bin/python3 -u -c '
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGQUIT])
for sent in signal.SIGINT, signal.SIGQUIT:
    os.kill(os.getppid(), sent)
    print("got", signal.Signals(signal.sigtimedwait([sent], 30).si_signo).name)'`
	p.check(os.WriteFile(filepath.Join(p.dir, "program"), []byte(program), 0o600))
	p.has(p.exits(0, p.command("script", "-qec", "exec doorbell sim run sh program", "/dev/null")), 1, "got SIGINT", "got SIGQUIT")
}

func TestJudgeChildrenOutliveTheProgram(t *testing.T) {
	p := newPlace(t)
	p.has(p.run("", "(await test ! -e /proc/$$; ibv_devinfo) &"), 2, "PORT_ACTIVE")
}

func TestJudgeRefusedStepIsNamed(t *testing.T) {
	p := newPlace(t)
	for script, want := range map[string]string{
		// These limits belong to the test's own user namespace.
		"echo 0 >/proc/sys/user/max_user_namespaces; doorbell sim run true": "create user and mount namespaces: .*user.max_user_namespaces",
		"doorbell sim run doorbell sim run true":                            "load a seccomp filter with a listener: .*runs do not nest",
		"ulimit -n 512; doorbell sim run true":                              `reserve descriptors 768 to 1023 \(ulimit -n is 512\)`,
	} {
		p.has(p.exits(1, p.command("sh", "-c", script)), 1, want)
	}
}

func TestJudgeLowSoftLimitOnFiles(t *testing.T) {
	p := newPlace(t)
	p.has(p.exits(0, p.command("sh", "-c", "ulimit -Sn 256; doorbell sim run ibv_devinfo")), 2, "PORT_ACTIVE")
}

func TestJudgeWithoutPrivileges(t *testing.T) {
	p := newPlace(t)
	const script = "id -u; grep Cap[EAI] /proc/self/status; both 'ibv_rc_pingpong -e -n 10' 'ibv_rc_pingpong -e -n 10 -d mlx5_1 localhost'; sminfo"
	output := p.exits(0, p.command("unshare", "--map-user=1000", "--map-group=1000", "doorbell", "sim", "run", "sh", "-c", prelude+script))
	p.has(output, 1, "^1000$", "SMINFO_MASTER")
	p.has(output, 2, "^10 iters")
	p.has(output, 3, `^Cap...:\s0+$`)
}

func TestJudgeTheMachineIsUnchanged(t *testing.T) {
	p := newPlace(t)
	const script = `look() { ls /dev /sys/class /sys/class/misc "$TMPDIR"; cat /proc/self/mountinfo; }
		export TMPDIR=$PWD/tmp; mkdir tmp; look >before
		doorbell sim run sh -c 'touch /dev/new; ls /dev /sys/class >inside; head -c 3 /dev/zero | wc -c; script -qc tty /dev/null'
		look >after; ls /dev /sys/class >outside; diff before after && diff outside inside | grep -e '^< ' -e infiniband_verbs`
	output := p.exits(0, p.command("sh", "-c", script))
	p.has(output, 1, "^3$", "pts/[0-9]+")
	p.has(output, 0, "^< ")
	p.has(p.read("inside"), 1, "^infiniband_verbs$", "^new$")
}

func TestJudgeHostsAreChosen(t *testing.T) {
	p := newPlace(t)
	const list = "cat /sys/class/infiniband/*/node_desc | xargs; ibv_devices | sed -n 3p"
	p.has(p.run("--topology star:3", list), 1, "^host0 host1 host2$", `^\s*mlx5_0`)
	p.has(p.run("--topology star:20", list), 1, "^host0 host19$", "of 20 hosts.*--host")
	large := p.run("--topology fattree:16 --host host-15-7-7,0", list+"\n"+both("ibv_rc_pingpong -e -n 5", "ibv_rc_pingpong -e -n 5"))
	p.has(large, 1, "^host-15-7-7 host-0-0-0$")
	p.has(large, 2, "^5 iters")
	p.has(p.run("--topology star:20 --host host7,3", list+"; smpquery -C mlx5_1 -D nodedesc 0"), 1, "^host7 host3$", `\.\.host3$`)
}
