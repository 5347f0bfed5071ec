// Madgen writes package mad's types and codecs from its layouts.txt.
//
// Usage: go run ./hack/madgen umad/mad
package main

import (
	"fmt"
	"go/format"
	"log"
	"os"
	"path/filepath"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: madgen FOLDER")
	}
	files, err := generate(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for path, source := range files {
		if err := os.WriteFile(path, source, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate returns the content of each generated file in dir, by path.
func generate(dir string) (map[string][]byte, error) {
	text, err := os.ReadFile(filepath.Join(dir, "layouts.txt"))
	if err != nil {
		return nil, err
	}
	layouts, err := parse(string(text))
	if err != nil {
		return nil, err
	}
	sources := map[string]*writer{"index": {}}
	sources["index"].index(layouts)
	for _, l := range layouts {
		if sources[l.file] == nil {
			sources[l.file] = &writer{}
		}
		sources[l.file].layout(l)
	}
	files := map[string][]byte{}
	for name, w := range sources {
		path := filepath.Join(dir, "z"+name+".go")
		if files[path], err = format.Source(w.file()); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return files, nil
}
