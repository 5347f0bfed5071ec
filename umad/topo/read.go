package topo

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a file, which bound the time and memory that reading it takes. The
// largest fat tree that fits a subnet has 263,424 ports, and takes 50 MiB as
// JSON or 550,000 lines as records.
const (
	maxFileSize     = 128 << 20
	maxLines        = 1 << 21
	maxLineLength   = 64 << 10
	maxTotalPorts   = 3 << 17
	maxAdapterPorts = 1 << 17

	// These are for text that is no part of a topology.
	maxSkippedLines = 100_000
	maxSkippedSize  = 4 << 20
	maxSkipWarnings = 5
)

// Warning is a flaw that reading a file, or discovery, worked around.
type Warning struct {
	File string // empty for discovery
	Line int
	Text string
}

func (w Warning) String() string {
	if w.Line == 0 {
		return w.Text
	}
	return fmt.Sprintf("%s:%d: %s", w.File, w.Line, w.Text)
}

// Load returns the fabric of a spec (see [Generate]), or else of a file (see [Read]).
func Load(specOrFile string) (*Graph, []Warning, error) {
	g, specErr := Generate(specOrFile)
	if specErr == nil {
		return g, nil, nil
	}
	f, err := os.Open(specOrFile)
	switch {
	case err == nil:
		defer f.Close()
		return Read(f, specOrFile)
	case !errors.Is(specErr, ErrNotSpec):
		return nil, nil, specErr
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil, fmt.Errorf("%w, and the name is %w", err, ErrNotSpec)
	}
	return nil, nil, err
}

// Read reads the output of ibnetdiscover (also with -f, -g or -p) or of iblinkinfo
// (also with -l), an ibsim net file, or the JSON of [Graph.WriteJSON], and tells them apart by itself.
// Errors and warnings give name and the line.
func Read(r io.Reader, name string) (*Graph, []Warning, error) {
	text, err := readAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), name)
	if err != nil {
		return nil, nil, err
	}
	b := newBuilder(name)
	text = tidy(text)
	err = b.readText(text)
	if err == nil {
		err = b.finish()
	}
	if before, _, binary := strings.Cut(text, "\x00"); err != nil && binary {
		b.line = 1 + strings.Count(before, "\n")
		return nil, nil, b.errorf("the file holds binary data; if it is compressed, unpack it")
	}
	slices.SortStableFunc(b.warnings, func(a, b Warning) int { return a.Line - b.Line })
	if err != nil {
		return nil, b.warnings, err
	}
	return b.graph, b.warnings, nil
}

// readAll reads in pieces, since a buffer that grows would need several times
// the limit before it could refuse an endless file.
func readAll(r io.Reader, name string) (string, error) {
	var pieces []string
	buffer := make([]byte, 64<<10)
	for size := 0; size <= maxFileSize; {
		n, err := r.Read(buffer)
		pieces, size = append(pieces, string(buffer[:n])), size+n
		switch {
		case err == nil || size > maxFileSize:
		case errors.Is(err, io.EOF):
			return strings.Join(pieces, ""), nil
		default:
			return "", fmt.Errorf("%s: %w", name, err)
		}
	}
	return "", fmt.Errorf("%s is larger than the limit of %d MiB", name, maxFileSize>>20)
}

// tidy undoes what terminals, web pages and other systems do to text.
func tidy(text string) string {
	for _, swap := range [][2]string{{"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}} {
		text = strings.ReplaceAll(text, swap[0], swap[1])
	}
	if strings.Contains(text, "\x1b") {
		return colours.ReplaceAllString(text, "")
	}
	return text
}

var (
	colours = regexp.MustCompile(`\x1b\[[0-9;]*[mK]`)
	// content finds what a log's prefix or a mail's quoting has pushed to the right.
	content = regexp.MustCompile(`(?i)^[^#"']*?[\s>:]((switch|h?ca|rt)\s+\d+\s+"|\[\d+\](\[ext|\(|\s*")|(vendid|devid|(sysimg|switch|ca|rt)guid)=|(ca|sw|rt)\s+\d+\s+\d+\s+0x|` +
		`(switch:?\s+0x|ca:|router:).*:$|(0x[0-9a-f]+\s+(".*"\s+)?)?\d+\s+\d+\[[^]]*\]\s*==\()`)
	// filler is what ibnetdiscover prints around its records.
	filler = regexp.MustCompile(`(?i)^([\s>]*$|>[\s>]*#|non-chassis nodes|chassis \d|hostname:|dr path )`)
	// misspeltNode must not be skipped: its ports would go to the node before it.
	misspeltNode = regexp.MustCompile(`^\w+\s+\d+\s*"`)
)

func (b *builder) readText(text string) error {
	records, ports := recordReader{builder: b}, portsReader{builder: b}
	links := linkInfoReader{portsReader: &ports}
	parse := func(line string) (known bool, err error) {
		if known, err = links.parse(line); known {
			return known, err
		}
		if known, err = ports.parse(line); !known {
			known, err = records.parse(line)
		}
		return known, err
	}
	for rest := text; rest != ""; {
		line, after, _ := strings.Cut(rest, "\n")
		line = strings.TrimSpace(line)
		b.line++
		if strings.HasPrefix(line, "{") && len(b.graph.Nodes) == 0 && len(ports.lines)+len(links.links) == 0 {
			return b.readJSON(rest)
		}
		rest = after
		switch {
		case b.line > maxLines:
			return b.errorf("the file has more than the limit of %d lines", maxLines)
		case line == "" || line[0] == '#':
			continue
		case len(line) > maxLineLength:
			return b.errorf("the line is longer than the limit of %d KiB", maxLineLength>>10)
		}
		known, err := parse(line)
		if !known && !filler.MatchString(line) {
			if at := content.FindStringSubmatchIndex(line); at != nil {
				known, err = parse(line[at[2]:])
			}
			if !known {
				err = b.skip(line)
			}
		}
		if err != nil {
			return err
		}
		if len(ports.lines) > 0 && len(b.graph.Nodes) > 0 {
			return b.errorf("the file mixes node records with the lines of ibnetdiscover -p; keep one of the two")
		}
		if len(links.links) > 0 && len(b.graph.Nodes)+len(ports.lines) > 0 {
			return b.errorf("the file mixes the output of iblinkinfo and of ibnetdiscover; keep one of the two")
		}
	}
	if err := links.resolve(); err != nil {
		return err
	}
	if err := records.connect(); err != nil {
		return err
	}
	return ports.connect()
}

// skip passes over a line that is no part of a topology.
func (b *builder) skip(line string) error {
	b.skippedLines, b.skippedSize = b.skippedLines+1, b.skippedSize+len(line)
	switch {
	case misspeltNode.MatchString(line):
		return b.errorf("%s is not a node: its type must be Switch, Ca, Hca or Rt", excerpt(line))
	case strings.Contains(line, linkOpens) || strings.Contains(line, linkCloses):
		return b.errorf("%s is not a whole line of iblinkinfo; was it wrapped or cut?", excerpt(line))
	case b.skippedLines > maxSkippedLines || b.skippedSize > maxSkippedSize:
		return b.errorf("the text that is no part of a topology passes the limit of %d lines or %d MiB", maxSkippedLines, maxSkippedSize>>20)
	case b.skippedLines <= maxSkipWarnings:
		b.warnf("skipped %s, which is no part of a topology", excerpt(line))
	case b.skippedLines == maxSkipWarnings+1:
		b.warnf("skipped this line too, and will skip others without a warning")
	}
	return nil
}

func excerpt(line string) string {
	const most = 60
	if len(line) > most {
		return fmt.Sprintf("%q...", line[:most])
	}
	return fmt.Sprintf("%q", line)
}
