package manual

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	// With these, go test has compiled most of the module before go list would do so a second time.
	_ "github.com/doorbell-rdma/doorbell/sim/bridge"
	_ "github.com/doorbell-rdma/doorbell/sim/pci"
	_ "github.com/doorbell-rdma/doorbell/sim/simtest"
	_ "github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

const module = "github.com/doorbell-rdma/doorbell/"

// implied are the packages that a block may use without importing them.
var implied = append(strings.Fields(`bytes context crypto/tls encoding/binary encoding/json errors fmt io io/fs log
	net net/http net/netip net/rpc net/rpc/jsonrpc os os/exec slices strings sync syscall testing testing/synctest time`),
	module+"mlx/...", module+"uverbs/...", module+"umad/...", module+"sim/...")

// surroundings are the variables that every block may use.
const surroundings = "ctx context.Context, t *testing.T, fabric *sim.Fabric, h host.Host"

// A compiler checks the Go of a page against the real packages.
type compiler struct {
	files    *token.FileSet
	importer types.Importer
	imports  []string
}

func newCompiler(t *testing.T) *compiler {
	t.Helper()
	const format = "{{.ImportPath}}\t{{.Export}}\t{{.DepOnly}}"
	list := exec.Command("go", append([]string{"list", "-export", "-deps", "-f", format}, implied...)...)
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	c := &compiler{files: token.NewFileSet()}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		fields := strings.Split(strings.TrimSpace(line), "\t")
		path, onlyDependency := fields[0], fields[2] == "true"
		exports[path] = fields[1]
		if !onlyDependency && !strings.Contains(path, "/internal") {
			c.imports = append(c.imports, path)
		}
	}
	c.importer = importer.ForCompiler(c.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return c
}

var declarations = regexp.MustCompile(`^(//.*\n)*(func|type) `)

// sources returns a file for each whole program of a page, and one for all its
// other blocks. There, each block of statements is nested in the one before.
func (c *compiler) sources(p page) (programs []string, fragments string) {
	var top, body, ends string
	for _, b := range p.blocks {
		located := fmt.Sprintf("//line %s:%d\n%s", p.path, b.line, b.text)
		switch {
		case b.language != "go":
		case strings.HasPrefix(b.text, "package "):
			programs = append(programs, located)
		case declarations.MatchString(b.text):
			top += b.notes["given"] + located
		default:
			body += "{\n" + b.notes["given"] + "{\n" + located
			ends += "}}"
		}
	}
	var imports string
	for _, imported := range c.imports {
		if !regexp.MustCompile(`\b(func|var) ` + path.Base(imported) + `\b`).MatchString(top) { // the page's own names come first
			imports += fmt.Sprintf("import %q\n", imported)
		}
	}
	return programs, fmt.Sprintf("package page\n%s%sfunc _(%s) (err error) {\n%s%s\nreturn nil\n}\n", imports, top, surroundings, body, ends)
}

// check returns what is wrong with a file. A fragment may leave names unused.
func (c *compiler) check(source string, fragment bool) (problems []error) {
	file, err := parser.ParseFile(c.files, "", source, parser.SkipObjectResolution)
	if err != nil {
		return []error{err}
	}
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if !fragment || !strings.Contains(err.Error(), "and not used") {
			problems = append(problems, err)
		}
	}}
	_, _ = config.Check("page", c.files, []*ast.File{file}, nil) // config.Error has heard all
	return problems
}

func (c *compiler) problems(p page) []error {
	programs, fragments := c.sources(p)
	problems := c.check(fragments, true)
	for _, program := range programs {
		problems = append(problems, c.check(program, false)...)
	}
	return problems
}

func TestGoCompiles(t *testing.T) {
	c := newCompiler(t)
	for _, p := range pages(t) {
		for _, problem := range c.problems(p) {
			t.Error(problem)
		}
	}

	wrong := parsePage("wrong.md", "```go\ndev, err := uverbs.Open(h, \"\")\n```\n```go\ndev.NoSuchVerb()\n```\n")
	if got := c.problems(wrong); len(got) != 1 || !strings.HasPrefix(got[0].Error(), "wrong.md:5: dev.NoSuchVerb undefined") {
		t.Errorf("a page with a mistake on line 5 gave %v", got)
	}
}
