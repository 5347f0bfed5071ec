//go:build judge

package fabtest_test

import "testing"

func TestJudgeAllWithEveryOption(t *testing.T) {
	lines := map[string]int{
		"--topology roce:2":                           35,
		"--sim -S 300 -b":                             32,
		"--sim -S 0":                                  34,
		"--sim -S 8k -t counter -l -k --sl 3":         30,
		"--sim -S 64 --mr-per-buffer -j 0":            34,
		"--sim -S 64 -o read --shared-cq -M mr_local": 34,
		"--sim -S 64 -o write -c waitset":             34,
		"--sim -S 300 -o write -M mr_local -a one -k": 34,
		"--sim -S 8 -o compare":                       33,
		"--topology efa:2 -b -e rdm -p efa -f efa":    24,
	}
	for _, method := range []string{"spin", "sread", "waitset", "fd", "yield"} {
		lines["--sim -S 300 -e msg -c "+method] = 19
		lines["--sim -S 300 -e dgram -c "+method] = 15
	}
	runAll(t, lines)
}
