//go:build release

// Command manuals writes a release's man pages and shell completions, and the
// list of its link names. It lies here because hack cannot import the commands,
// and has a tag so that no other build compiles the Markdown and YAML behind man pages.
//
//	go run -tags release ./tools/internal/manuals FOLDER VERSION
package main

import (
	"errors"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra/doc"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/commands"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: manuals FOLDER VERSION")
	}
	if err := write(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func write(share, version string) error {
	var errs []error
	folder := func(name string) string {
		path := filepath.Join(share, name)
		errs = append(errs, os.MkdirAll(path, 0o755))
		return path
	}
	root := commands.Root()
	links := strings.Join(slices.Sorted(maps.Keys(cli.Links(root))), " ")
	results := []error{
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "doorbell " + version, Manual: "doorbell"}, folder("man/man1")),
		root.GenBashCompletionFileV2(filepath.Join(folder("bash-completion/completions"), "doorbell"), true),
		root.GenZshCompletionFile(filepath.Join(folder("zsh/site-functions"), "_doorbell")),
		root.GenFishCompletionFile(filepath.Join(folder("fish/vendor_completions.d"), "doorbell.fish"), true),
		root.GenPowerShellCompletionFileWithDesc(filepath.Join(folder("powershell"), "doorbell.ps1")),
		os.WriteFile(filepath.Join(share, "links"), []byte(links+"\n"), 0o644),
	}
	return errors.Join(append(errs, results...)...)
}
