package cli

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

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

// columnsOf returns what measures a terminal, or nil if the stream is none.
func columnsOf(stream any) func() int {
	f, ok := stream.(*os.File)
	if !ok || !isTerminal(f) || os.Getenv("TERM") == "dumb" {
		return nil
	}
	return func() int {
		width, _, _ := term.GetSize(int(f.Fd()))
		return cmp.Or(width, 80) // a serial line knows no size
	}
}

// Counted returns "1 flow" or "2 flows".
func Counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
