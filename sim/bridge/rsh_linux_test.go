//go:build amd64 || arm64

package bridge

import (
	"strings"
	"testing"
)

func TestRemoteShellReadsSSHArguments(t *testing.T) {
	for args, want := range map[string]string{
		"host1 ls -l":                       "host1: ls -l",
		"-x host1 ls":                       "host1: ls",
		"-o BatchMode=yes -p 22 host1 ls":   "host1: ls",
		"-oBatchMode=no -xl user host1 ls":  "host1: ls",
		"user@host1 -n -p 22 -- ls -o /tmp": "host1: ls -o /tmp",
		"host1":                             "host1: ",
		"-o":                                ": ",
	} {
		if host, command := parseRemoteShell(strings.Fields(args)); host+": "+command != want {
			t.Errorf("%q gives %q and %q, want %q", args, host, command, want)
		}
	}
}
