package cli

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Safe returns s with everything that a terminal would obey, rather than show,
// written as a Go escape. Use it on all text from a fabric, a peer or a file.
func Safe(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if char := s[:size]; strconv.IsGraphic(r) && utf8.ValidString(char) {
			b.WriteString(char)
		} else {
			quoted := strconv.Quote(char)
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// Interactive reports whether a person types Stdin.
func (e *Env) Interactive() bool { return isTerminal(e.Stdin) }

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Progress is a bar on a terminal, and nothing anywhere else. It is safe for
// concurrent use, and cheap enough to call for every item.
type Progress struct {
	mu           sync.Mutex
	bar          *progressbar.ProgressBar
	total, shown int
}

// Progress starts a bar. A total of zero means that it is not known.
func (e *Env) Progress(label string, total int) *Progress {
	if !e.terminal {
		return &Progress{}
	}
	limit := total
	if total == 0 {
		limit = -1
	}
	// The clock may be virtual, so the bar shows no times and Set does the throttling.
	return &Progress{total: total, bar: progressbar.NewOptions(limit,
		progressbar.OptionSetWriter(e.Stderr),
		progressbar.OptionSetDescription(Safe(label)),
		progressbar.OptionShowCount(),
		progressbar.OptionSetPredictTime(false),
		progressbar.OptionSetElapsedTime(false),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionClearOnFinish(),
	)}
}

// Set says how many items are done.
func (p *Progress) Set(done int) {
	if p.bar == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if done-p.shown > max(p.total, done)/200 {
		p.shown = done
		_ = p.bar.Set(done) // a bar that cannot be drawn is no reason to stop
	}
}

// Done removes the bar.
func (p *Progress) Done() {
	if p.bar != nil {
		_ = p.bar.Finish()
	}
}
