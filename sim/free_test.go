package sim_test

import (
	"context"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func TestClosedFabricIsFreedWhateverWasLeftOpen(t *testing.T) {
	for name, leaveOpen := range map[string]func(*sim.Fabric){
		"a device": func(f *sim.Fabric) { got(uverbs.Open(f.Host(0), "")) },
		"a QP that retries, and its waiter": func(f *sim.Fabric) {
			dev := got(uverbs.Open(f.Host(0), ""))
			got(got(dev.AllocPD()).Register(make([]byte, 64), 0))
			cq := got(dev.CreateCQ(uverbs.CQConfig{}))
			qp := got(got(dev.AllocPD()).CreateQP(uverbs.QPConfig{SendCQ: cq}))
			connect(t, qp, got(qp.PD().CreateQP(uverbs.QPConfig{SendCQ: cq})), uverbs.ConnectConfig{})
			check(t, qp.Send(0, 0))
			go cq.Wait(context.Background(), make([]uverbs.Completion, 1)) //nolint:errcheck // it ends with the fabric
		},
		"a MAD port": func(f *sim.Fabric) { got(umad.Open(f.Host(0), umad.Config{})) },
		"a connection": func(f *sim.Fabric) {
			listener := got(cm.Listen(context.Background(), f.Host(1), ":7", cm.Config{}))
			go listener.Accept(context.Background()) //nolint:errcheck // Dial shows the result
			got(cm.Dial(context.Background(), f.Host(0), "host1:7", cm.Config{}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			goroutines := runtime.NumGoroutine()
			f := got(sim.New(sim.Config{}))
			f.SetChecks(sim.AllChecks)
			leaveOpen(f)
			time.Sleep(2 * time.Millisecond)
			check(t, f.Close())
			fabric := weak.Make(f)
			for deadline := time.Now().Add(3 * time.Second); fabric.Value() != nil || runtime.NumGoroutine() > goroutines; runtime.GC() {
				if time.Now().After(deadline) {
					stacks := make([]byte, 1<<16)
					t.Fatalf("the fabric is freed: %v; the goroutines:\n%s", fabric.Value() == nil, stacks[:runtime.Stack(stacks, true)])
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
}
