package commands_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/doorbell-rdma/doorbell/tools/internal/commands"
)

func TestFlagsMeanTheSameEverywhere(t *testing.T) {
	// These commands have the letters of stock tools, and two of their names clash too.
	stockLetters := []string{"fabtest", "limits", "perf", "pingpong"}
	stockNames := []string{"fabtest --fabric", "limits --qp"}

	type use struct{ where, is string }
	first := map[string]use{}
	agree := func(what, where, is string) {
		if other, seen := first[what]; !seen {
			first[what] = use{where, is}
		} else if other.is != is {
			t.Errorf("%s is %q in %s, but %q in %s", what, is, where, other.is, other.where)
		}
	}
	var visit func(tool string, cmd *cobra.Command)
	visit = func(tool string, cmd *cobra.Command) {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			where, name := cmd.CommandPath(), "--"+f.Name
			if f.Hidden || slices.Contains(stockNames, tool+" "+name) {
				return
			}
			value, _ := pflag.UnquoteUsage(f)
			if f.Value.Type() == "bool" {
				value = ""
			} else if value[:1] != strings.ToUpper(value[:1]) {
				t.Errorf("%s %s calls its value %q; name it in capitals", where, name, value)
			}
			if strings.Contains(f.Usage, "(default:") {
				t.Errorf("%s %s does not word its default as pflag does", where, name)
			}
			agree("the value of "+name, where, strings.TrimSuffix(value, "S")) // a list is a plural
			if example, hasUnits := map[string]string{"SIZE": "4K", "TIME": "1.5s"}[value]; hasUnits && f.Value.Set(example) != nil {
				t.Errorf("%s %s refuses %s", where, name, example)
			}
			if !slices.Contains(stockLetters, tool) {
				agree("the letter of "+name, where, f.Shorthand)
				if f.Shorthand != "" {
					agree("-"+f.Shorthand, where, name)
				}
			}
		})
		for _, sub := range cmd.Commands() {
			visit(tool, sub)
		}
	}
	for _, cmd := range commands.Root().Commands() {
		visit(cmd.Name(), cmd)
	}
}
