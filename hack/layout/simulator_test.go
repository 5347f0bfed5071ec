package layout

import (
	"slices"
	"testing"
)

// Another card must be able to replace the ConnectX, and another kernel to drive it.
func TestSimulatedKernelAndCardStayApart(t *testing.T) {
	const internal = module + "sim/internal/"
	connectX := []string{internal + "hca", internal + "mlx5ib", module + "uverbs/abi/mlx5abi"}
	for _, rule := range []struct {
		pkg, imports string // a field of go list: Deps, or Imports for the direct ones alone
		banned       []string
	}{
		{internal + "kernel", "Deps", connectX},
		{internal + "rdmacm", "Deps", connectX},
		{internal + "madfile", "Deps", connectX},
		{internal + "machine", "Deps", connectX},
		{module + "sim/bridge", "Imports", append(connectX, module+"mlx")}, // it takes its hosts from package sim
		{internal + "hca", "Deps", []string{internal + "kernel", internal + "mlx5ib", module + "uverbs/abi/mlx5abi"}},
		{internal + "hca", "Imports", []string{module + "mlx"}}, // so that a mistake in one shows against the other
	} {
		for _, imported := range goList(t, "linux", "-f", `{{join .`+rule.imports+` " "}}`, rule.pkg)[0] {
			if slices.Contains(rule.banned, imported) {
				t.Errorf("%s depends on %s", rule.pkg, imported)
			}
		}
	}
}
