package cli

import (
	"fmt"
	"io"
	"strings"
	"sync"
)

// screen is Stderr: it takes writes from any goroutine, and shows at most one bar below them.
type screen struct {
	mu      sync.Mutex
	w       io.Writer
	columns func() int // the terminal's width just now; nil where no bar can be drawn
	drawn   bool
}

// eraseBelow clears from the cursor to the end of the screen. The cursor rests at the start of
// the bar, so this also clears what a terminal that became narrower has wrapped.
const eraseBelow = "\x1b[J"

func (s *screen) Write(p []byte) (int, error) {
	s.draw("")
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.w.Write(p)
}

// draw replaces the bar. An empty one removes it.
func (s *screen) draw(bar string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.drawn || bar != "" {
		_, _ = io.WriteString(s.w, eraseBelow+bar+"\r") // a bar that cannot be drawn is no reason to stop
	}
	s.drawn = bar != ""
}

// Progress is a bar on a terminal, and nothing anywhere else. It is safe for
// concurrent use, and cheap enough to call for every item.
type Progress struct {
	mu           sync.Mutex
	screen       *screen
	label        string
	total, shown int
}

// Progress starts a bar. A total of zero means that it is not known.
func (e *Env) Progress(label string, total int) *Progress {
	if s, ok := e.Stderr.(*screen); ok && s.columns != nil {
		return &Progress{screen: s, label: Safe(label), total: total}
	}
	return &Progress{}
}

// Set says how many items are done. The clock may be virtual, so the bar is
// redrawn by the count, and shows no times.
func (p *Progress) Set(done int) {
	if p.screen == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if done-p.shown > max(p.total, done)/200 {
		p.shown = done
		p.screen.draw(p.line(done, p.screen.columns()-1)) // some terminals wrap after the last column
	}
}

// line returns the bar in at most width columns. The gauge shrinks first, and then the label.
func (p *Progress) line(done, width int) string {
	const narrowest, widest = 5, 40
	label, count := []rune(p.label), fmt.Sprint(" ", done)
	if p.total > 0 {
		count = fmt.Sprintf(" %*d/%d", len(fmt.Sprint(p.total)), done, p.total)
	}
	room := width - len(count)
	if room < 0 {
		return ""
	}
	if cells := min(room-len(label)-len(" []"), widest); p.total > 0 && cells >= narrowest {
		full := int(float64(cells) * min(float64(done)/float64(p.total), 1))
		return fmt.Sprintf("%s [%-*s]%s", p.label, cells, strings.Repeat("=", full), count)
	}
	return string(label[:min(len(label), room)]) + count
}

// Done removes the bar.
func (p *Progress) Done() {
	if p.screen != nil {
		p.screen.draw("")
	}
}

// Phases shows one bar after another. Call done to remove the last.
func (e *Env) Phases(prefix string) (set func(phase string, done, total int), done func()) {
	shown, bar := "", new(Progress)
	set = func(phase string, done, total int) {
		if phase != shown {
			bar.Done()
			shown, bar = phase, e.Progress(prefix+phase, total)
		}
		bar.Set(done)
		if done == total {
			bar.Done()
		}
	}
	return set, func() { bar.Done() }
}
