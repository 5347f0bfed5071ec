package main

import (
	"io/fs"
	"os"
	"regexp"
	"strings"
)

var qualifiedName = regexp.MustCompile(`\b\w*abi\.[A-Z]\w*`)

// namesInUse returns each name like abi.RegMR in the Go files below root. It
// reads them as text, because code that needs a new name does not compile yet.
func namesInUse(root string) (map[string]bool, error) {
	used, tree := map[string]bool{}, os.DirFS(root)
	err := fs.WalkDir(tree, ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") {
			return err
		}
		source, err := fs.ReadFile(tree, path)
		for _, name := range qualifiedName.FindAll(source, -1) {
			used[string(name)] = true
		}
		return err
	})
	return used, err
}
