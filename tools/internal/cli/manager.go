package cli

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
)

// slowBringUp is the number of nodes from which bringing them up shows progress.
const slowBringUp = 500

// subnetManager returns the manager that the flags ask for, on a fabric of that
// many nodes.
func (f *sharedFlags) subnetManager(env *Env, nodes int) (sim.SubnetManager, error) {
	manager := sim.SubnetManager{Off: f.noSM, Warn: func(err error) { env.Warnf("subnet manager: %v", err) }}
	if nodes >= slowBringUp {
		manager.Progress, _ = env.Phases("subnet manager: ") // the last phase removes its own bar
	}
	settings, warnings, err := smconf.LoadWithPartitions(f.smConfig, f.partitions)
	if err != nil {
		return manager, fmt.Errorf("the subnet manager's settings: %w", err)
	}
	for _, warning := range warnings {
		env.Warnf("%v", warning)
	}
	manager.Settings = settings
	return manager, nil
}
