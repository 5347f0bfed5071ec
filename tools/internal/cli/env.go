package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/umad/trace"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Env is all that a running tool may touch. Results go to Stdout; progress,
// notes and warnings go to Stderr, which is safe for concurrent use.
type Env struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer

	Fabric *sim.Fabric // nil on this machine
	Host   host.Host   // this machine, or the simulated host that --host names
	Peer   host.Host   // for [TwoHosts] on the simulator, where the server runs
	JSON   bool        // --json
	Seed   uint64      // --seed
	Names  topo.Names  // --node-name-map

	// These are for [TwoHosts]. Port is what -d and -i ask for. On the simulator
	// it is complete, and can reach PeerPort.
	Port, PeerPort Port
	Traffic        Traffic // --pkey and --tclass

	// These are for a tool with [Tool.ManyHosts], which does its own tracing.
	Hosts []*sim.Host // nil without --host
	Trace trace.Kinds
	Watch func(trace.Event) // writes the events of those kinds as the flags ask

	// TellCollisions is set by a tool whose result is what ECMP collisions cost, to have one named even if it succeeds.
	TellCollisions bool

	diagnosis []string // of a failure or of congestion, on the simulator
}

// Simulated reports whether the tool runs on the simulator.
func (e *Env) Simulated() bool { return e.Fabric != nil }

// WriteJSON writes v to Stdout as one indented document.
func (e *Env) WriteJSON(v any) error { return e.writeJSON(v, "  ") }

// WriteJSONLine writes v to Stdout on one line, as an element of a stream.
func (e *Env) WriteJSONLine(v any) error { return e.writeJSON(v, "") }

func (e *Env) writeJSON(v any, indent string) error {
	var doc strings.Builder
	enc := json.NewEncoder(&doc)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	if err := enc.Encode(v); err != nil {
		return err
	}
	_, err := e.Stdout.Write(safeJSON(doc.String()))
	return err
}

// safeJSON escapes what JSON allows in a string and a terminal would obey,
// such as the C1 controls.
func safeJSON(doc string) []byte {
	safe := make([]byte, 0, len(doc))
	for _, r := range doc {
		if r <= '~' || strconv.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}

// Notef writes one line to Stderr, made [Safe].
func (e *Env) Notef(format string, args ...any) {
	fmt.Fprintln(e.Stderr, Safe(fmt.Sprintf(format, args...)))
}

// Warnf is Notef for something that is wrong but does not stop the tool.
func (e *Env) Warnf(format string, args ...any) { e.Notef("warning: "+format, args...) }
