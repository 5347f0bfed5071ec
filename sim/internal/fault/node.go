package fault

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

// Impair puts nodes into a condition, and ends a subnet manager that runs on one.
func Impair(c fabric.Condition, nodes ...*fabric.Node) Effect {
	return func(in *Injection) (end func()) {
		var mends []func()
		for _, n := range nodes {
			revive := in.injector.Managers.KillOn(n)
			mends = append(mends, n.Impair(c), revive)
		}
		return func() {
			for _, mend := range mends {
				mend()
			}
		}
	}
}

type callFault struct {
	*Injection
	adapters []*fabric.Node
	err      error
}

// FailCalls makes the kernel calls on those adapters' device nodes fail.
func FailCalls(err error, adapters ...*fabric.Node) Effect {
	return func(in *Injection) (end func()) {
		f := in.injector
		for _, n := range adapters {
			n.Health.RefuseCall = func() error { return f.refuseCall(n) }
		}
		return enlist(&f.calls, &callFault{in, adapters, err})
	}
}

func (f *Injector) refuseCall(adapter *fabric.Node) (err error) {
	for _, cf := range f.calls {
		if slices.Contains(cf.adapters, adapter) && cf.strikes() && err == nil {
			err = cf.err
		}
	}
	return err
}
