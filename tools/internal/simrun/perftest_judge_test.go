//go:build judge && linux

package simrun_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
)

// perfPair is one run, of which either end may be the stock tool.
type perfPair struct{ test, flags, row string }

// commands returns the server's and the client's.
func (pair perfPair) commands(stock string, stockServes bool) (server, client string) {
	flags := " -F " + pair.flags
	server, client = "doorbell perf "+pair.test+flags+" --timeout 2m", stock+"ib_"+strings.ReplaceAll(pair.test, " ", "_")+flags
	if stockServes {
		server, client = client, server
	}
	return server, client
}

// judgePerftest runs each pair in both roles. Most of a stock tool's time is sleep, so they run side by side.
func judgePerftest(t *testing.T, topology string, pairs []perfPair) {
	for version, stock := range map[string]string{"6.06": "", "6.24": newPlace(t).trixie() + "/run "} { // Debian 12's and 13's
		for _, pair := range pairs {
			t.Run(version+" "+pair.test+" "+pair.flags, func(t *testing.T) {
				t.Parallel()
				var both sync.WaitGroup
				for _, stockServes := range []bool{true, false} {
					both.Go(func() {
						t.Run(fmt.Sprint("stock serves=", stockServes), func(t *testing.T) {
							server, client := pair.commands(stock, stockServes)
							p := newPlace(t)
							script := fmt.Sprintf("between '%s' '%s host0'", server, client)
							if strings.Contains(pair.flags, "-R") || strings.Contains(pair.flags, "-z") { // there is no TCP socket to look for
								script = "server_listens() { grep -qs Waiting server.out && sleep 0.5; }\n" + strings.Replace(script, "'", "'stdbuf -oL ", 1)
							}
							out := p.run("--topology "+topology, script)
							p.has(out, 1, "the peer is perftest "+version)
							rows := 2
							if pair.test == "read lat" || pair.test == "atomic lat" { // the server sees nothing
								rows = 1
							}
							figure := `\d+\.\d+`
							if strings.Contains(out, "Correlation coefficient") { // on a busy machine perftest fails to time its clock
								figure += "|inf|-?nan"
							}
							p.has(out, rows, `^ `+pair.row+` +(`+figure+`)`)
						})
					})
				}
				both.Wait()
			})
		}
	}
}

func TestJudgePerfWithPerftest(t *testing.T) {
	judgePerftest(t, "pair", []perfPair{
		{"send bw", "-n 50", "65536 +50"}, {"write bw", "-n 50 -q 2 -s 1000", "1000 +100"}, {"read bw", "-n 50 -b", "65536 +50"}, {"atomic bw", "-n 50", "8 +50"},
		{"send lat", "-n 20", "2 +20"}, {"write lat", "-n 20", "2 +20"}, {"read lat", "-n 20", "2 +20"}, {"atomic lat", "-n 20", "8 +20"},
	})
}

func TestJudgePerfWithPerftestsOptions(t *testing.T) {
	judgePerftest(t, "roce:2", []perfPair{
		{"write bw", "-n 20 -R -q 2", "65536 +40"}, {"send lat", "-n 20 -z -c UD", "2 +20"}, {"send bw", "-n 20 -b -c XRC", "65536 +20"},
	})
}

func TestJudgePerfWithPerftestOnEFA(t *testing.T) {
	judgePerftest(t, "efa:2", []perfPair{{"send bw", "-n 20 -c SRD -x 0", "8928 +20"}})
}

func TestJudgePerfNamesWhatPerftestWasGiven(t *testing.T) {
	for _, tc := range []struct{ server, client, want string }{
		{"doorbell perf write bw", "ib_write_bw -q 2", "disagree on -q"},
		{"doorbell perf send bw -n 10 -r 10", "ib_send_bw -n 50", "disagree on -n: this end expected 10 messages, and 50 came"},
		{"doorbell perf read bw -n 10", "ib_read_bw -n 10 -s 100", "disagree on -s or -a: 65536 bytes here, and 100 at the peer"},
		{"ib_write_bw -s 100", "doorbell perf write bw", "give both ends the same test, -s and -a"},
		{"ib_send_lat", "doorbell perf send lat --verify", "--verify needs doorbell at both ends"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			t.Parallel()
			p := newPlace(t)
			p.run("", fmt.Sprintf(`on host0 '%s -F' >server.out 2>&1 &
				await server_listens
				on host1 '%s -F host0' >client.out 2>&1 || true
				wait`, tc.server, tc.client))
			p.has(p.read("server.out")+p.read("client.out"), 1, tc.want)
		})
	}
}
