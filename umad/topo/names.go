package topo

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Limits on a node name map, which may cover the subnets of a whole site.
const (
	maxNames      = 1 << 19
	maxNameLength = 256
)

// Names is a node name map: what an operator calls each node, by its GUID. A nil one renames nothing.
type Names map[ib.GUID]string

// Of returns a node's name in the map, or else its description.
func (names Names) Of(node ib.GUID, description string) string {
	return cmp.Or(names[node], description)
}

// Apply sets the [Node.Alias] of each node that the map has, by its own GUID or a linked port's.
func (names Names) Apply(g *Graph) {
	for _, n := range g.Nodes {
		n.Alias = names[n.GUID]
		for p := range n.Linked() {
			n.Alias = cmp.Or(n.Alias, names[p.GUID])
		}
	}
}

// LoadNames is [ReadNames] for a file.
func LoadNames(path string) (Names, []Warning, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	return ReadNames(f, path)
}

// ReadNames reads the node name map of infiniband-diags and OpenSM, and calls it
// file in messages. Each line is a GUID and a name, which may be in quotes. As in
// rdma-core's util/node_name_map.c, the first line with a GUID counts.
func ReadNames(r io.Reader, file string) (Names, []Warning, error) {
	text, err := readAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), file)
	if err != nil {
		return nil, nil, err
	}
	b, names := builder{file: file}, Names{}
	for line := range strings.Lines(tidy(text)) {
		b.line++
		if b.line > maxLines || len(names) == maxNames {
			return nil, nil, b.errorf("the file passes the limit of %d lines or %d names", maxLines, maxNames)
		}
		line, _, _ = strings.Cut(line, "#") // even within quotes, as the stock tools have it
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		guid, name, err := parseName(line)
		switch first, known := names[guid]; {
		case err != nil:
			return nil, nil, b.errorf("%w", err)
		case name == "" || known && name == first:
		case !known:
			names[guid] = strings.Clone(name)
		case len(b.warnings) < maxSkipWarnings:
			b.warnf("%v is %q already, so %q is ignored", guid, first, name)
		}
	}
	if len(names) == 0 {
		b.line = 1
		b.warnf("the file names no node")
	}
	return names, b.warnings, nil
}

func parseName(line string) (ib.GUID, string, error) {
	end := strings.IndexAny(line+" ", " \t\"")
	word, name := line[:end], strings.TrimSpace(line[end:])
	guid, err := ib.ParseGUID(word)
	if decimal, notDecimal := strconv.ParseUint(word, 10, 64); notDecimal == nil && word[0] != '0' {
		guid, err = ib.GUID(decimal), nil
	}
	if quoted, ok := strings.CutPrefix(name, `"`); ok {
		name, _, _ = strings.Cut(quoted, `"`)
	}
	switch {
	case err != nil:
		return 0, "", fmt.Errorf(`%s is not a GUID and a name, such as 0x0002c90200493108 "leaf1"`, excerpt(line))
	case len(name) > maxNameLength:
		return 0, "", fmt.Errorf("the name is longer than the limit of %d bytes", maxNameLength)
	}
	return guid, strings.TrimSpace(name), nil
}
