// Package page is the frame of an HTML report: one file that holds its own style and
// script, and loads nothing. It has a heading, a searchable list, and a figure that
// another package draws.
//
// The frame tells the figure what the reader does by two events on the document:
// "search", whose detail is the words, and "choose", whose detail is an item's index
// or null. The figure may call page.search(text).
package page

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
	"io"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// Tone is how good or bad something is. It is also the name of a CSS class, which
// sets the variable --tone to its colour.
type Tone string

// The tones.
const (
	Good    Tone = "good"
	Info    Tone = "info"
	Warning Tone = "warning"
	Error   Tone = "error"
)

// Page is a report. Its strings may hold any bytes, and are shown as text.
type Page struct {
	Command  string // that made it
	Verdict  string
	Tone     Tone
	Subtitle string
	Facts    []Fact

	ListTitle string // a plural, such as Findings
	Items     []Item
	Figure    Figure // the zero value is none
}

// Fact is a number in the heading.
type Fact struct {
	Value int
	Label string
	Tone  Tone // may be empty
}

// Item is an entry of the list. A search looks in all its text.
type Item struct {
	Tone        Tone
	Title, Text string
	Details     []string // folded away at first
}

// Figure is what stands beside the list. Style and Script must be constants.
type Figure struct {
	Body          template.HTML
	Style, Script string
}

var (
	//go:embed page.html
	frameText string
	//go:embed page.css
	style string
	//go:embed page.js
	script string

	frame = template.Must(template.New("page").Funcs(Funcs).Parse(frameText))
)

// Funcs is for the templates of figures too. safe writes out the characters that
// would hide or reorder text, and ordinal counts from one.
var Funcs = template.FuncMap{"safe": cli.Safe, "ordinal": func(i int) int { return i + 1 }}

// Write writes the page. Its policy lets a browser run only the page's own script, by its hash.
func (p *Page) Write(w io.Writer) error {
	code := strings.ReplaceAll(script+p.Figure.Script, "\r", "") // as the browser would, before it hashes
	hash := sha256.Sum256([]byte(code))
	return frame.Execute(w, struct {
		*Page
		Style  template.CSS
		Script template.JS
		Hash   string
	}{p, template.CSS(style + p.Figure.Style), template.JS(code), base64.StdEncoding.EncodeToString(hash[:])})
}
