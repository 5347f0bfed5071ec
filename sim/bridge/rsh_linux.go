//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"os"
	"strings"
)

// runRemoteShell acts as ssh does: it gives a command to a shell on a host. MPI
// launchers quote their words for that shell.
func runRemoteShell(args []string) (status int) {
	const exitUnreachable = 255
	err := errors.New("give a host and a command")
	if host, command := parseRemoteShell(args); command != "" {
		status, err = runRemotely(host, []string{"/bin/sh", "-c", command}, []int{0, 1, 2})
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", remoteShell, err)
		return exitUnreachable
	}
	return status
}

// parseRemoteShell reads ssh's arguments, and drops the user's name and the
// options, which may stand on either side of the host.
func parseRemoteShell(args []string) (host, command string) {
	if args = skipOptions(args); len(args) == 0 {
		return "", ""
	}
	return args[0][strings.LastIndexByte(args[0], '@')+1:], strings.Join(skipOptions(args[1:]), " ")
}

func skipOptions(args []string) []string {
	const takeAValue = "BbcDEeFIiJLlmOopQRSWw" // in ssh(1)
	for len(args) > 0 && strings.HasPrefix(args[0], "-") {
		words := 1
		if strings.IndexAny(args[0], takeAValue) == len(args[0])-1 { // or the value is in the same word
			words = 2
		}
		args = args[min(words, len(args)):]
	}
	return args
}
