// Apirecord prints a module's exported API, one name with its signature to a
// line, in sorted order. hack/api keeps the output in hack/api.txt.
//
//	go run ./hack/apirecord [FOLDER]
//
// It reads the compiler's export data for Linux, so the record is the same on every machine.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// promisedABI are the names in the Example of uverbs/abi. The rest of that
// package, and those below it, only mirror the kernel's headers.
var promisedABI = []string{"AccessLocalWrite", "Bytes", "Decode", "RegMR"}

func main() {
	log.SetFlags(0)
	flag.Parse()
	lines, err := record(cmp.Or(flag.Arg(0), "."))
	if err != nil {
		log.Fatal("apirecord: ", err)
	}
	fmt.Println(strings.Join(lines, "\n"))
}

// record describes every package that another module can import from the module in folder.
func record(folder string) ([]string, error) {
	paths, err := publicPackages(folder)
	if err != nil {
		return nil, err
	}
	exportFiles, err := goList(folder, "{{.Export}}", append([]string{"-export"}, slices.Collect(maps.Keys(paths))...)...)
	if err != nil {
		return nil, err
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exportFiles[path]) })
	var lines []string
	for path, short := range paths {
		pkg, err := imports.Import(path)
		if err != nil {
			return nil, err
		}
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) && (short != "uverbs/abi" || slices.Contains(promisedABI, name)) {
				lines = append(lines, describe(short+"."+name, pkg.Scope().Lookup(name))...)
			}
		}
	}
	slices.Sort(lines)
	return lines, nil
}

// publicPackages maps each import path to the part after the module's path.
func publicPackages(folder string) (map[string]string, error) {
	paths, err := goList(folder, `{{if and .GoFiles (ne .Name "main")}}{{.Module.Path}}{{end}}`, "./...")
	for path, module := range paths {
		short := strings.TrimPrefix(path, module+"/")
		paths[path] = short
		if module == "" || strings.Contains("/"+short+"/", "/internal/") || strings.HasPrefix(short, "hack/") || strings.HasPrefix(short, "uverbs/abi/") {
			delete(paths, path)
		}
	}
	return paths, err
}

// goList maps each package's import path to what format gives for it.
func goList(folder, format string, args ...string) (map[string]string, error) {
	cmd := exec.Command("go", append([]string{"list", "-f", "{{.ImportPath}} " + format}, args...)...)
	cmd.Dir, cmd.Stderr = folder, os.Stderr
	cmd.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64", "CGO_ENABLED=0")
	out, err := cmd.Output()
	values := map[string]string{}
	for line := range strings.Lines(string(out)) {
		path, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[path] = value
	}
	return values, err
}
