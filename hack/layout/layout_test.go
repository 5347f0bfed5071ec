package layout

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/doorbell-rdma/doorbell/"

// layers are the top-level folders. Each may import only those before it.
var layers = []string{"mlx", "uverbs", "umad", "sim", "tools", "hack"}

// goList returns the words of each line that go list prints for one system.
func goList(t *testing.T, goos string, args ...string) [][]string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Env = append(os.Environ(), "GOOS="+goos)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var lines [][]string
	for line := range strings.Lines(string(out)) {
		lines = append(lines, strings.Fields(line))
	}
	return lines
}

func layer(t *testing.T, pkg string) int {
	t.Helper()
	top, _, _ := strings.Cut(strings.TrimPrefix(pkg, module), "/")
	n := slices.Index(layers, top)
	if n < 0 {
		t.Errorf("%s is outside the top-level folders %v", pkg, layers)
	}
	return n
}

// Only external tests, which no program links, may import upwards.
func TestImportsGoOneWay(t *testing.T) {
	const format = `{{.ImportPath}} {{join .Imports " "}} {{join .TestImports " "}}`
	for _, goos := range []string{"linux", "windows"} {
		for _, line := range goList(t, goos, "-e", "-f", format, module+"...") {
			own := layer(t, line[0])
			for _, imported := range line[1:] {
				if strings.HasPrefix(imported, module) && layer(t, imported) > own {
					t.Errorf("%s: %s imports %s", goos, line[0], imported)
				}
			}
		}
	}
}

func TestDriverLinksLittle(t *testing.T) {
	allowed := []string{module + "mlx", module + "uverbs", "github.com/vishvananda/", "golang.org/x/sys/"}
	for _, line := range goList(t, "linux", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", module+"uverbs/...") {
		if !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(line[0], prefix) }) {
			t.Errorf("a program that imports only uverbs links %s", line[0])
		}
	}
}
