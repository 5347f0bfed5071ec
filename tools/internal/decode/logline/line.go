package logline

import (
	"regexp"
	"strings"
)

// line is a line's text, and its lower case, in which every byte has the same place.
type line struct{ text, lower string }

var lowerCase = func() (table [256]byte) {
	for i := range table {
		table[i] = byte(i)
		if i >= 'A' && i <= 'Z' {
			table[i] += 'a' - 'A'
		}
	}
	return table
}()

func newLine(text string) line {
	lower := []byte(text)
	for i, b := range lower {
		lower[i] = lowerCase[b]
	}
	return line{text, string(lower)}
}

// match is where a pattern was found, and the text of its group.
type match struct {
	start, end int
	value      string
}

// findAll returns the matches of a pattern that do not begin inside a word.
// A pattern begins with plain text, and not with \b, so that the search can skip to it.
func (l line) findAll(pattern *regexp.Regexp) (all []match) {
	if prefix, _ := pattern.LiteralPrefix(); !strings.Contains(l.lower, prefix) {
		return nil
	}
	for _, at := range pattern.FindAllStringSubmatchIndex(l.lower, -1) {
		if at[0] == 0 || !isLetter(l.lower[at[0]-1]) {
			all = append(all, match{at[0], at[1], l.text[at[2]:at[3]]})
		}
	}
	return all
}

// find returns the first match of the first pattern that has one.
func (l line) find(patterns ...*regexp.Regexp) (m match, ok bool) {
	for _, pattern := range patterns {
		if all := l.findAll(pattern); all != nil {
			return all[0], true
		}
	}
	return match{}, false
}

// value returns the group of what find finds, or "".
func (l line) value(patterns ...*regexp.Regexp) string {
	m, _ := l.find(patterns...)
	return m.value
}

func (l line) has(parts ...string) bool { return mentions(l.lower, parts...) }

func isLetter(b byte) bool { return lowerCase[b] >= 'a' && lowerCase[b] <= 'z' }
func isDigit(b byte) bool  { return b >= '0' && b <= '9' }

func compile(patterns ...string) (all []*regexp.Regexp) {
	for _, p := range patterns {
		all = append(all, regexp.MustCompile(p))
	}
	return all
}
