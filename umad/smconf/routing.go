package smconf

import (
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Engine is a way to compute routes, by OpenSM's name for it.
type Engine string

// The engines that the simulator has.
const (
	// MinHop takes the shortest ways. On a ring or a torus they form a credit loop.
	MinHop Engine = "minhop"
	// UpDown ranks the switches from some roots, and never goes up after going down.
	UpDown Engine = "updn"
	// FatTree is UpDown for a regular tree, and gives each adapter its own way down.
	FatTree Engine = "ftree"
)

func (e Engine) known() bool { return e == MinHop || e == UpDown || e == FatTree }

// Routing is the options routing_engine and root_guid_file.
type Routing struct {
	// Engines are tried in order. If none fits the subnet, MinHop routes it.
	Engines []Engine
	// Roots are the node GUIDs of the top switches. If it is nil, the engines guess.
	Roots []ib.GUID
	// Origin is the file and line that chose the engines, for messages.
	Origin string
}

func (r *Routing) check() error {
	for _, e := range r.Engines {
		if !e.known() {
			return fmt.Errorf("routing engine %q is none of %s, %s and %s", e, MinHop, UpDown, FatTree)
		}
	}
	return nil
}

func (p *parser) setEngines(value string) error {
	routing := &p.config.Routing
	routing.Engines, routing.Origin = nil, ""
	if strings.EqualFold(value, unset) {
		return nil
	}
	if value != strings.ToLower(value) && !strings.Contains(value, "torus-2QoS") {
		p.warnf("OpenSM knows its engines only in lower case")
	}
	var missing []string
	for name := range strings.FieldsSeq(strings.ReplaceAll(strings.ToLower(value), ",", " ")) {
		engine := Engine(strings.TrimPrefix(name, "ar_")) // NVIDIA's OpenSM adds adaptive routing to each
		if engine.known() && !slices.Contains(routing.Engines, engine) {
			routing.Engines = append(routing.Engines, engine)
		}
		if !Engine(name).known() {
			missing = append(missing, name)
		}
	}
	routing.Origin = fmt.Sprintf("%s:%d", p.file, p.line)
	if missing != nil {
		var tried []string
		for _, e := range routing.Engines {
			tried = append(tried, string(e))
		}
		if !slices.Contains(routing.Engines, MinHop) {
			tried = append(tried, string(MinHop))
		}
		p.notModelledf("%s is not modelled; the simulator routes with %s", some(missing), strings.Join(tried, ", or else "))
	}
	return nil
}

// parseRoots reads a root_guid_file, in which each line starts with a GUID.
func parseRoots(text, name string) ([]ib.GUID, error) {
	roots := []ib.GUID{}
	for number, line := range contentLines(text) {
		word, _, _ := strings.Cut(line, " ")
		guid, err := unsigned(word, 64)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: a line must start with a switch's GUID, and %w", name, number, err)
		}
		roots = append(roots, ib.GUID(guid))
	}
	return roots, nil
}
