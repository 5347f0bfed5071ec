# shellcheck shell=bash
# What the scripts in hack/ share. Sourcing it moves to the repository's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Pinned tools are installed here, and found before any others.
tools=${XDG_CACHE_HOME:-$HOME/.cache}/doorbell-tools
PATH=$tools/bin:$PATH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# usage prints the comment at the top of the calling script.
usage() {
	sed -n '2,/^[^#]/s/^# \?//p' "hack/${0##*/}"
	exit 2
}

# tagged TAG PACKAGE... lists the folders whose tests have a file with that build tag.
tagged() {
	local format='{{.Dir}} {{len .TestGoFiles}} {{len .XTestGoFiles}}'
	comm -13 <(go list -e -f "$format" "${@:2}" | sort) <(go list -e -tags "$1" -f "$format" "${@:2}" | sort) |
		sed -E "s| [0-9]+ [0-9]+$||; s|^$PWD|.|"
}

# build_doorbell builds the static binary and exports its path as DOORBELL.
build_doorbell() {
	export DOORBELL=$scratch/doorbell
	CGO_ENABLED=0 go build -ldflags=-s -o "$DOORBELL" ./tools/doorbell
}

# no_skips copies the output of verbose tests, and fails if one was skipped or none ran.
no_skips() {
	awk '/^=== (RUN|PAUSE|CONT|NAME)/ { next }
		{ print; fflush() }
		/^ *--- SKIP/ { skipped = skipped " " $3 }
		/^--- (PASS|FAIL)/ { ran = 1 }
		END {
			if (skipped) print "FAIL: skipped:" skipped
			if (!ran) print "FAIL: no test ran"
			exit skipped || !ran
		}'
}

# serve_adapters N offers N adapters on one switch at $scratch/0.socket and onwards, as process $simulator.
serve_adapters() {
	local n sockets=()
	for ((n = 0; n < $1; n++)); do sockets+=(--socket "$scratch/$n.socket"); done
	setpriv --pdeathsig TERM "$DOORBELL" sim pci --quiet --topology "star:$1" "${sockets[@]}" </dev/null &
	simulator=$!
	until [[ -S ${sockets[-1]} ]]; do
		kill -0 "$simulator" 2>/dev/null || die "the simulator did not start"
		sleep 0.05
	done
}
