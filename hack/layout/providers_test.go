package layout

import (
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// vendorPackages lists each provider and the packages that only it may import. A
// new provider's folder that is missing here may import none of them.
var vendorPackages = map[string][]string{
	"uverbs/internal/mlx5": {"uverbs/internal/mlx5", "uverbs/abi/mlx5abi", "mlx"},
	"uverbs/internal/efa":  {"uverbs/internal/efa", "uverbs/abi/efaabi", "uverbs/abi/efaio"},
	"uverbs/internal/rxe":  {"uverbs/internal/rxe", "uverbs/abi/rxeabi"},
}

func TestOnlyAProviderKnowsItsVendor(t *testing.T) {
	exceptions := map[string][]string{
		"uverbs/providers.go": {"uverbs/internal/mlx5", "uverbs/internal/efa", "uverbs/internal/rxe"}, // the registry
		"uverbs/direct.go":    {"uverbs/internal/mlx5", "uverbs/internal/efa", "mlx"},                 // the inlined path
	}
	var files []string
	for _, pattern := range []string{"uverbs/*.go", "uverbs/*/*.go", "uverbs/*/*/*.go"} {
		found, _ := filepath.Glob("../../" + pattern)
		files = append(files, found...)
	}
	if len(files) == 0 {
		t.Fatal("found no source")
	}
	for _, path := range files {
		name := strings.TrimPrefix(filepath.ToSlash(path), "../../")
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			imported, ours := strings.CutPrefix(imported, module)
			if ours && strings.HasPrefix(name, "uverbs/work/") && imported != "uverbs/ib" {
				t.Errorf("%s imports %s, but its package is a leaf", name, imported)
			}
			for provider, owned := range vendorPackages {
				if ours && slices.Contains(owned, imported) && !strings.HasPrefix(name, provider+"/") && !slices.Contains(exceptions[name], imported) {
					t.Errorf("%s imports %s, which belongs to %s", name, imported, provider)
				}
			}
		}
	}
}
