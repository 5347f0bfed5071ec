// Package job joins the processes that a launcher such as srun or mpirun has started.
//
// Each process is a rank. One of them leads: it listens on a TCP port and lets the
// others in, and each of those then has a [Link] to it.
package job

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// mostRanks is the size of the largest job.
const mostRanks = 1 << 16

// mostLeaders is how many hosts get the chance to lead.
const mostLeaders = 3

// ErrNoLauncher says that the environment holds no launcher's variables.
var ErrNoLauncher = errors.New("no launcher has started this command")

// Job is one rank's view of its job.
type Job struct {
	Rank, Size int
	// ID is the same for all ranks of a job, and differs between jobs.
	ID string
	// Hosts lists the job's hosts, if the launcher does.
	Hosts []string
	// Leaders are the hosts that lead, each if those before it are gone. Turn is this
	// rank's place among them, or -1.
	Leaders []string
	Turn    int
	// Impatient says that the launcher gives the other ranks only seconds once one has failed.
	Impatient bool

	// Terms are the flags that all ranks must agree on, by name.
	Terms map[string]string
	// Port is the leader's TCP port. With zero it takes a free one from [FirstPort] on.
	Port uint16
	// Timeout is how long a rank may take to start, or be silent.
	Timeout time.Duration
}

// launcher names the variables of one launcher.
type launcher struct {
	rank, size string
	id         []string
	// place says where the job runs.
	place func(*Job, environment) error
}

type environment func(name string) string

// Launchers nest, so the innermost come first.
var launchers = []launcher{
	{"RANK", "WORLD_SIZE", []string{"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"}, placeTorchrun},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", []string{"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}, placeMPI},
	{"PMI_RANK", "PMI_SIZE", []string{"PMI_JOBID"}, placePMI},
	{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", []string{"SLURM_STEP_ID"}, placeSlurm},
	{"DOORBELL_RANK", "DOORBELL_SIZE", nil, placeSimRun},
}

// Find reads the job from the variables of the launcher that started this process.
// A job of one rank, such as the shell of srun --pty, does not count.
func Find(getenv func(string) string) (*Job, error) {
	env := environment(func(name string) string { return strings.TrimSpace(getenv(name)) })
	for _, l := range launchers {
		if env(l.rank) == "" || env(l.size) == "" || env(l.size) == "1" {
			continue
		}
		rank, errRank := strconv.Atoi(env(l.rank))
		size, errSize := strconv.Atoi(env(l.size))
		j, err := New(rank, size)
		if errRank != nil || errSize != nil {
			err = errors.New("both must be numbers")
		}
		if err != nil {
			return nil, fmt.Errorf("%s is %q and %s is %q: %w", l.rank, env(l.rank), l.size, env(l.size), err)
		}
		for _, name := range append([]string{"SLURM_JOB_ID"}, l.id...) {
			j.ID += env(name) + "\n"
		}
		return j, l.place(j, env)
	}
	return nil, ErrNoLauncher
}

// New returns the job of a rank that was started by hand.
func New(rank, size int) (*Job, error) {
	switch {
	case size < 2 || size > mostRanks:
		return nil, fmt.Errorf("a job has 2 to %d ranks", mostRanks)
	case rank < 0 || rank >= size:
		return nil, fmt.Errorf("the ranks are 0 to %d", size-1)
	}
	return &Job{Rank: rank, Size: size, Turn: -1}, nil
}

// LeadFrom makes rank 0, which runs on that host, the only leader.
func (j *Job) LeadFrom(host string) {
	j.Leaders, j.Turn = []string{host}, -1
	if j.Rank == 0 {
		j.Turn = 0
	}
}

// leadInTurn lets the first hosts lead, each by its first rank.
func (j *Job) leadInTurn(hostNumber int, firstOnHost bool) {
	j.Leaders = j.Hosts[:min(len(j.Hosts), mostLeaders)]
	if firstOnHost && hostNumber < len(j.Leaders) {
		j.Turn = hostNumber
	}
}

func placeTorchrun(j *Job, env environment) error {
	if host := env("MASTER_ADDR"); host != "" {
		j.LeadFrom(host)
		return nil
	}
	return placeMPI(j, env)
}

// placeMPI looks for the hosts that mpirun was given, since it names none itself.
func placeMPI(j *Job, env environment) (err error) {
	j.Hosts, err = expandHosts(cmp.Or(env("DOORBELL_HOSTS"), env("SLURM_JOB_NODELIST")))
	if len(j.Hosts) > 0 {
		j.LeadFrom(j.Hosts[0])
	}
	return err
}

// placePMI serves MPICH's mpirun, and srun --mpi=pmi2, which sets the same variables.
func placePMI(j *Job, env environment) error {
	hydra := env("MPI_LOCALRANKID") != ""
	if !hydra && env("SLURM_STEP_NODELIST") != "" {
		return placeSlurm(j, env)
	}
	if fd, err := strconv.ParseUint(env("PMI_FD"), 10, 31); err == nil && hydra {
		name, err := askPMI(os.NewFile(uintptr(fd), "PMI_FD"))
		if err != nil {
			return fmt.Errorf("ask mpirun for the job's name: %w", err)
		}
		j.ID += name
	}
	return placeMPI(j, env)
}

// askPMI returns the name of the job's key store, which is all that tells MPICH's jobs
// apart. mpirun ends a job whose rank leaves between init and finalize.
func askPMI(socket *os.File) (name string, _ error) {
	defer socket.Close()
	answers := bufio.NewReader(socket)
	for _, command := range []string{"init pmi_version=1 pmi_subversion=1", "get_my_kvsname", "finalize"} {
		if _, err := fmt.Fprintf(socket, "cmd=%s\n", command); err != nil {
			return "", err
		}
		answer, err := answers.ReadString('\n')
		if err != nil {
			return "", err
		}
		if _, rest, found := strings.Cut(answer, " kvsname="); found {
			name = strings.TrimSpace(rest)
		}
	}
	return name, nil
}

func placeSlurm(j *Job, env environment) (err error) {
	if j.Hosts, err = expandHosts(env("SLURM_STEP_NODELIST")); err != nil || j.Hosts == nil {
		return err
	}
	switch node, unknown := strconv.Atoi(env("SLURM_NODEID")); {
	case unknown == nil && env("SLURM_LOCALID") != "":
		j.leadInTurn(node, env("SLURM_LOCALID") == "0")
	case len(j.Hosts) == j.Size:
		j.leadInTurn(j.Rank, true)
	default:
		j.LeadFrom(j.Hosts[0])
	}
	return nil
}

func placeSimRun(j *Job, env environment) (err error) {
	j.Hosts, err = expandHosts(env("DOORBELL_HOSTS"))
	j.leadInTurn(j.Rank, true)
	j.Impatient = true
	return err
}
