//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/hostnet"
)

// hostFile lists the hosts for MPI launchers.
const hostFile = runDir + "/hostfile"

// mpiSettings make mpirun start its ranks on the hosts in turn, and use RDMA.
var mpiSettings = []string{
	// MPICH
	"HYDRA_HOST_FILE=" + hostFile,
	"HYDRA_LAUNCHER=rsh",
	"HYDRA_LAUNCHER_EXEC=" + remoteShell,

	// Open MPI
	"OMPI_MCA_orte_default_hostfile=" + hostFile,
	"OMPI_MCA_orte_keep_fqdn_hostnames=1",
	"OMPI_MCA_orte_set_default_slots=1",
	"OMPI_MCA_rmaps_base_mapping_policy=node",
	"OMPI_MCA_rmaps_base_oversubscribe=1",
	"OMPI_MCA_plm_rsh_agent=" + remoteShell,
	// Each daemon talks to mpirun alone, over the management network.
	"OMPI_MCA_plm_rsh_no_tree_spawn=1",
	"OMPI_MCA_routed=direct",
	// The hosts share the processors, so each one's first rank would take the same core.
	"OMPI_MCA_hwloc_base_binding_policy=none",
	"OMPI_MCA_mpi_yield_when_idle=1",
	// Root's ranks stay on this machine, with no more rights than mpirun has.
	"OMPI_ALLOW_RUN_AS_ROOT=1",
	"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
}

// Debian's configuration of Open MPI turns UCX and libfabric off, and a job would pass over TCP.
var (
	overUCX       = []string{"OMPI_MCA_pml=ucx", "OMPI_MCA_osc=ucx,sm"}
	overLibfabric = []string{"OMPI_MCA_pml=cm", "OMPI_MCA_mtl=ofi", "OMPI_MCA_osc=^ucx"}
)

// environment adds the run's variables to the program's. Of two with one name the
// later counts, so the user's MPI settings win.
func (k *cluster) environment(own []string) []string {
	transport := overUCX
	if k.hosts[0].Node().IsEFA() {
		transport = overLibfabric
	}
	var shared []string
	if k.ShareNetwork { // mpirun would offer the machine's addresses, which a host may have too
		shared = []string{"OMPI_MCA_oob_tcp_if_include=127.0.0.1/32"}
	}
	return slices.Concat(mpiSettings, transport, shared, own, []string{
		fmt.Sprint("DOORBELL_SIZE=", len(k.hosts)),
		"DOORBELL_HOSTS=" + strings.Join(k.names(), ","),
	})
}

// runFile returns the path by which this process reaches a file of the run's directory.
func (k *cluster) runFile(name string) string {
	return path.Join(ownFD(k.child.runDir), path.Base(name))
}

var hostsSource = regexp.MustCompile(`(?m)^\s*hosts:.*$`)

func (k *cluster) writeFiles() error {
	// A resolver daemon would answer first, and ask the real network.
	sources, _ := os.ReadFile(nameServiceFile)
	sources = append(hostsSource.ReplaceAll(sources, nil), "\nhosts: files dns\n"...)
	self, err := os.Executable()
	return errors.Join(err,
		os.Symlink(self, k.runFile(remoteShell)),
		os.WriteFile(k.runFile(hostFile), []byte(strings.Join(k.names(), "\n")+"\n"), 0o644),
		os.WriteFile(k.runFile(hostsFile), []byte(k.hostsText()), 0o644),
		os.WriteFile(k.runFile(nameServiceFile), sources, 0o644))
}

// hostsText is the machine's /etc/hosts, with the run's names in place of any namesakes.
func (k *cluster) hostsText() string {
	var text strings.Builder
	login, address := k.loginName(), hostnet.LoginAddress.String()
	if k.ShareNetwork {
		address = "127.0.0.1" // where the hosts find the machine
	}
	taken := map[string]bool{login: true}
	for _, h := range k.hosts {
		taken[strings.ToLower(h.Name())] = true
		fmt.Fprintln(&text, h.Addr(), h.Name())
	}
	own, _ := os.ReadFile(hostsFile)
	for line := range strings.Lines(string(own)) {
		line, _, _ = strings.Cut(line, "#")
		words := slices.DeleteFunc(strings.Fields(line), func(word string) bool { return taken[strings.ToLower(word)] })
		if len(words) > 1 {
			fmt.Fprintln(&text, strings.Join(words, " "))
		}
	}
	fmt.Fprintln(&text, address, login)
	return text.String()
}
