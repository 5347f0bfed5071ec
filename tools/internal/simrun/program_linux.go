package simrun

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// findProgram refuses a name that cannot be run, before a fabric is built or a
// capture file overwritten.
func findProgram(name string) error {
	_, err := exec.LookPath(name)
	if errors.Is(err, exec.ErrNotFound) {
		return cannotRun(name, err, advice(name))
	}
	if err != nil {
		return cannotRun(name, err, "")
	}
	return nil
}

// advice says what may have been meant by a name that is not on the PATH.
func advice(name string) string {
	switch {
	case name == "":
		return ""
	case strings.ContainsAny(name, " \t"):
		return "give each argument as a word of its own, or use sh -c"
	case strings.Contains(name, "="):
		return "to set a variable, put env before it"
	}
	// Debian keeps opensm and the diagnostics off an ordinary user's PATH.
	for _, dir := range []string{"/usr/sbin", "/sbin", "."} {
		if path, err := exec.LookPath(dir + "/" + name); err == nil {
			return fmt.Sprintf("did you mean %s?", path)
		}
	}
	if near := namesNear(name); len(near) > 0 {
		return fmt.Sprintf("did you mean %s?", strings.Join(near, " or "))
	}
	return ""
}

// namesNear returns the programs on the PATH that are closest to a name, unless they are many.
func namesNear(name string) []string {
	const mostEdits, mostNames = 2, 3
	var programs cobra.Command
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			programs.AddCommand(&cobra.Command{Use: entry.Name(), Run: func(*cobra.Command, []string) {}})
		}
	}
	var near []string
	for edits := 1; edits <= mostEdits && len(near) == 0; edits++ {
		programs.SuggestionsMinimumDistance = edits
		near = slices.Compact(slices.Sorted(slices.Values(programs.SuggestionsFor(name))))
	}
	if len(near) > mostNames {
		return nil
	}
	return near
}
