package trace

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Format is a way to write events.
type Format uint8

// The formats.
const (
	// Text is one line for each event, after its time in seconds.
	Text Format = iota
	// Hex is Text, except that a WQE, a CQE or a MAD is a title and then its bytes,
	// in the rows of libmlx5's dump_wqe and dump_cqe.
	Hex
	// JSON is one object on a line for each event.
	JSON
)

// ParseFormat reads "text", "hex" or "json".
func ParseFormat(name string) (Format, error) {
	i := slices.Index([]string{Text: "text", Hex: "hex", JSON: "json"}, strings.ToLower(strings.TrimSpace(name)))
	if i < 0 {
		return 0, fmt.Errorf("%q is none of text, hex and json", name)
	}
	return Format(i), nil
}

// Print returns a watcher that writes each event as a line, after the seconds
// since now. Several hosts may share it.
func Print(w io.Writer) func(Event) { return Text.Print(w) }

// Print is like the function [Print], in this format. Each event is one write.
func (f Format) Print(w io.Writer) func(Event) {
	var mu sync.Mutex
	start := time.Now()
	return func(e Event) {
		text := f.render(e, e.Time.Sub(start).Seconds())
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(w, text)
	}
}

func (f Format) render(e Event, seconds float64) string {
	if f == JSON {
		return e.json(seconds)
	}
	if f == Text || e.title() == "" {
		return fmt.Sprintf("%.9f %v", seconds, e)
	}
	const rowSize, wordSize = 16, 4
	text := fmt.Appendf(nil, "%.9f %s %s %s", seconds, e.Host, e.Node, e.title())
	for row := range slices.Chunk(e.bytes(), rowSize) {
		separator := '\n'
		for word := range slices.Chunk(row, wordSize) {
			text, separator = fmt.Appendf(text, "%c%x", separator, word), ' '
		}
	}
	return string(text)
}

// title names the bytes of a WQE, a CQE or a MAD, and is empty for other events.
func (e Event) title() string {
	if e.Kind == MAD {
		return e.Datagram.String()
	}
	return e.entry().title()
}

func (e Event) bytes() []byte {
	if e.Kind == MAD {
		return e.Datagram.Message
	}
	return e.entry().bytes
}

func (e Event) json(seconds float64) string {
	line := struct {
		Seconds float64 `json:"seconds"`
		Host    string  `json:"host"`
		Node    string  `json:"node"`
		Kind    string  `json:"kind"`
		Summary string  `json:"summary"`
		Failed  bool    `json:"failed"`
		QPN     *ib.QPN `json:"qpn,omitempty"`
		Bytes   string  `json:"bytes,omitempty"`
	}{seconds, e.Host, e.Node, cmp.Or(string(e.entry().kind), e.Kind.name()), e.what().String(), e.Failed(), nil, hex.EncodeToString(e.bytes())}
	if n := e.entry(); n.hasQPN {
		line.QPN = &n.qpn
	}
	text, _ := json.Marshal(line) // strings and finite numbers cannot fail
	return string(text)
}
