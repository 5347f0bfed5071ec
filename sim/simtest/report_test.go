package simtest_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

const failingVariable = "SIMTEST_RUN_FAILING"

func TestMain(m *testing.M) {
	if os.Getenv(failingVariable) != "" {
		testing.Main(regexp.MatchString, []testing.InternalTest{
			{Name: "TestNoReceive", F: failNoReceive},
			{Name: "TestUnsignaled", F: failUnsignaled},
			{Name: "TestEarlyReuse", F: failEarlyReuse},
			{Name: "TestHeavyLoss", F: failFewRetries},
		}, nil, nil)
	}
	m.Run()
}

// The guide's code is this package's, and its output is what that code prints.
func TestGuideIsTrue(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), failingVariable+"=1")
	output, err := child.CombinedOutput()
	if err == nil {
		t.Fatalf("the failing tests passed:\n%s", output)
	}
	// Indentation, places in files and the time that a test took may differ.
	varying := regexp.MustCompile(`(?m)^[ \t]+|\r|\S+\.go:\d+| \(\d+\.\d+s\)`)
	plain := func(text []byte) string { return varying.ReplaceAllString(string(text), "") }
	sources := map[string]string{"go": plain(must(os.ReadFile("guide_test.go"))), "text": plain(output)}
	guide := plain(must(os.ReadFile("../../docs/testing.md")))
	blocks := regexp.MustCompile("(?s)```(go|text)\n(.*?)```").FindAllStringSubmatch(guide, -1)
	if len(blocks) == 0 {
		t.Fatal("the guide has no examples")
	}
	for _, block := range blocks {
		for part := range strings.SplitSeq(block[2], "...") {
			if !strings.Contains(sources[block[1]], part) {
				t.Errorf("the guide has:\n%s\nwhich is not in:\n%s", part, sources[block[1]])
			}
		}
	}
}

func TestOnlyAFailedTestIsDiagnosed(t *testing.T) {
	for _, fails := range []bool{false, true} {
		synctest.Test(t, func(*testing.T) {
			test := &inner{}
			a, _ := simtest.Pair(test, simtest.New(test))
			check(t, a.QP.Write(1, 0, uverbs.Remote{Key: 7}, a.MR.Slice(0, 5)))
			if err := simtest.Wait(t, a.CQ).Err(); fails {
				test.Error(err)
			}
			test.end()
			told := strings.Contains(test.log, "rkey 0x7 is of no region") && strings.Contains(test.log, "the last packets")
			if test.Failed() != fails || told != fails || !fails && test.log != "" {
				t.Errorf("errors %q, and the log:\n%s", test.errors, test.log)
			}
		})
	}
}

func TestLeakCheckCanBeTurnedOff(t *testing.T) {
	errors := runInner(func(t testing.TB) {
		fabric := simtest.New(t)
		fabric.SetChecks(sim.AllChecks &^ sim.CheckLeaks)
		must(uverbs.Open(fabric.Host(0), ""))
	})
	if len(errors) > 0 {
		t.Errorf("the test failed with %q", errors)
	}
}

func TestFailureThatIsNotTheFabricsSaysSo(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		test := &inner{}
		a, b := simtest.Pair(test, simtest.New(test))
		check(t, a.QP.Write(1, uverbs.Unsignaled, b.MR.Remote(), a.MR.Slice(0, 5)))
		time.Sleep(time.Second)
		test.Error("the program is wrong")
		test.end()
		if !strings.Contains(test.log, "no request has failed") || !strings.Contains(test.log, "RC Acknowledge") {
			t.Errorf("the log:\n%s", test.log)
		}
	})
}

func TestFailureNamesAFaultThatLeftNoFinding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		test := &inner{}
		fabric := simtest.New(test)
		simtest.Inject(test, fabric, sim.Cut(fabric.Host(0).Node().Port(1)))
		_, err := cm.DialStream(t.Context(), fabric.Host(1), "host0:7471", cm.StreamConfig{})
		test.Error(err)
		test.end()
		if !regexp.MustCompile(`injected at report_test.go:\d+; hits: 1`).MatchString(test.log) {
			t.Errorf("the log:\n%s", test.log)
		}
	})
}

func TestPairTakesTwoHostsAndNotTwoAdaptersOfOne(t *testing.T) {
	graph := must(topo.Generate("star:3"))
	for i, description := range []string{"near mlx5_0", "near mlx5_1", "far mlx5_0"} {
		must(graph.Find(fmt.Sprint("host", i))).Description = description
	}
	fabric := simtest.NewWith(t, sim.Config{Topology: graph})
	if _, b := simtest.Pair(t, fabric); b.Device.Host() != must(fabric.FindHost("far")) {
		t.Errorf("the second peer is on %v", b.Device.Host())
	}
}

// A program sees only a status. The fabric knows why.
func Example_diagnosis() {
	runInner(func(t testing.TB) { // in a real test, t is the *testing.T
		fabric := simtest.New(t)
		a, b := simtest.Pair(t, fabric)
		remote := b.MR.Remote()
		check(t, b.MR.Close())
		check(t, a.QP.Write(1, 0, remote, a.MR.Slice(0, 5)))
		fmt.Println(simtest.Wait(t, a.CQ).Err() != nil)

		for _, found := range fabric.Diagnose().Findings {
			fmt.Println(found.Outcome, found.Cause == sim.CauseStaleKey, found.Key == remote.Key)
			fmt.Println(found)
		}
	})
	// Output:
	// true
	// failed true true
	// host0: RDMA write of 5 bytes on RC QP 0x000100 failed with "remote access error": at QP 0x800100 of host1, rkey 0x80100001 was deregistered
}
