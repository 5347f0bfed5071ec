package job

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestHostLists(t *testing.T) {
	for list, want := range map[string]string{
		"n[08-10,7]":              "n08 n09 n10 n7",
		"r[1-2]g[0-1].ib, login,": "r1g0.ib r1g1.ib r2g0.ib r2g1.ib login",
		"":                        "",
	} {
		if got, err := expandHosts(list); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%q gives %q: %v", list, got, err)
		}
	}
	for _, list := range []string{"n[1", "n[]", "n[3-1]", "n[a]", "n[0-4000000000]", "n[1-999][1-999][1-999]"} {
		if got, err := expandHosts(list); err == nil {
			t.Errorf("%q gives %d hosts", list, len(got))
		}
	}
}

func TestHostsOfRanks(t *testing.T) {
	j := &Job{Size: 4, Hosts: []string{"a", "b"}}
	for _, tc := range []struct {
		known map[int]string
		want  []string
	}{
		{map[int]string{0: "a.example", 1: "B"}, []string{"a", "b", "a", "b"}},
		{map[int]string{1: "a"}, []string{"a", "a", "b", "b"}},
		{map[int]string{0: "b"}, nil},
	} {
		if got := j.HostsOfRanks(tc.known); !slices.Equal(got, tc.want) {
			t.Errorf("%v gives %v", tc.known, got)
		}
	}
}

func TestFind(t *testing.T) {
	find := func(variables map[string]string) (*Job, error) {
		return Find(func(name string) string { return variables[name] })
	}
	for _, alone := range []map[string]string{nil, {"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}} {
		if _, err := find(alone); !errors.Is(err, ErrNoLauncher) {
			t.Errorf("%v: %v", alone, err)
		}
	}
	for _, rank := range []string{"x", "-1", "4"} {
		if _, err := find(map[string]string{"PMI_RANK": rank, "PMI_SIZE": "4"}); err == nil || !strings.Contains(err.Error(), "PMI_RANK") {
			t.Errorf("rank %s: %v", rank, err)
		}
	}
	j, err := find(map[string]string{"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"})
	if err != nil || j.Rank != 5 || j.Size != 8 {
		t.Errorf("mpirun under Slurm gives %+v: %v", j, err)
	}
}
