package hexdump

import (
	"encoding/hex"
	"strings"
	"unicode"
)

// row is the hex on one line, which may yet prove to be part of a sentence.
type row struct {
	line   int
	text   string // the whole line
	prefix string // what comes before the offset
	offset string // its digits; empty if there is none
	first  int    // words before the first group
	digits int    // in each group
	groups int
	bytes  []byte
	junk   string // what follows the bytes, unless that is their ASCII column
}

// word is a run of characters in a line, and its place there.
type word struct {
	text       string
	hex        string // its digits, if it can be a group
	start, end int
}

func isSeparator(r rune) bool {
	return unicode.IsSpace(r) || strings.ContainsRune(",>[]\"`\u200b\ufeff", r)
}

func words(line string) []word {
	var all []word
	end := 0
	for text := range strings.FieldsFuncSeq(line, isSeparator) {
		text = strings.TrimLeft(text, ":") // as in mpirun's "[1,0]<stderr>:"
		start := end + strings.Index(line[end:], text)
		end = start + len(text)
		w := word{text: text, start: start, end: end}
		if !strings.HasPrefix(line[end:], "]") || strings.HasPrefix(text, "0x") { // not the year in a timestamp
			w.hex = hexDigits(text)
		}
		all = append(all, w)
	}
	return all
}

// hexDigits returns s without its 0x, or "" if it is no hexadecimal number.
func hexDigits(s string) string {
	s = strings.TrimPrefix(strings.TrimPrefix(s, "0x"), "0X")
	if strings.Trim(s, "0123456789abcdefABCDEF") != "" {
		return ""
	}
	return s
}

// runEnd returns the end of the groups of one size that begin at all[first].
// The last may be shorter, as when xxd ends on an odd byte.
func runEnd(all []word, first int) int {
	size := len(all[first].hex)
	if size == 0 || size%2 != 0 {
		return first
	}
	end := first + 1
	for end < len(all) && len(all[end].hex) == size {
		end++
	}
	if end == len(all) {
		return end
	}
	n := len(all[end].hex)
	startsRun := end+1 < len(all) && len(all[end+1].hex) == n && all[end+1].start == all[end].end+1
	if n > 0 && n%2 == 0 && n < size && !startsRun {
		end++
	}
	return end
}

// longestRun finds the run with the most digits.
func longestRun(all []word) (first, end int) {
	most := 0
	for i := 0; i < len(all); {
		j := runEnd(all, i)
		if digits := len(all[i].hex) * (j - i); digits > most {
			first, end, most = i, j, digits
		}
		i = max(j, i+1)
	}
	return first, end
}

// runLike finds a run in the place where the previous row had its own. A short
// last row is known by nothing else.
func runLike(previous row, line string, all []word) (first, end int) {
	first = previous.first
	if first >= len(all) || len(all[first].hex) > previous.digits {
		return 0, 0
	}
	prefix := first
	if previous.offset != "" {
		prefix--
		if hexDigits(strings.TrimSuffix(all[prefix].text, ":")) == "" {
			return 0, 0
		}
	}
	if shape(line[:all[prefix].start]) != shape(previous.prefix) {
		return 0, 0
	}
	return first, runEnd(all, first)
}

// parseRow finds the hex on a line, which comes after the row previous, if that
// has bytes. It returns a row of no bytes if there is none.
func parseRow(number int, line string, previous row) row {
	all := words(line)
	first, end := longestRun(all)
	if f, e := runLike(previous, line, all); f < e && (first != f+1 || end-first < 8) {
		first, end = f, e
	}
	if first == end {
		return row{}
	}
	r := row{line: number, text: line, first: first, digits: len(all[first].hex), prefix: line[:all[first].start]}
	if first > 0 {
		before := all[first-1]
		digits, colon := strings.CutSuffix(before.text, ":")
		digits = hexDigits(digits)
		if digits != "" && len(digits) <= 16 && (colon || len(before.hex) >= 4 && r.digits <= 4) {
			r.offset, r.prefix = digits, line[:before.start]
		}
	}

	// Text such as "cafe" reads as hex, so stop as soon as the rest shows the bytes so far.
	var rest string
	for _, group := range all[first:end] {
		r.bytes, _ = hex.AppendDecode(r.bytes, []byte(group.hex))
		r.groups++
		rest = line[group.end:]
		if r.offset != "" && len(r.bytes) <= longRow && isASCIIColumn(rest, r.bytes) {
			return r
		}
	}
	rest = strings.TrimFunc(rest, isSeparator)
	if !strings.HasPrefix(rest, "|") && !isASCIIColumn(rest, r.bytes) && !mayBeColumn(rest, r) {
		r.junk = rest
	}
	return r
}

// isASCIIColumn reports whether text shows these bytes as characters.
func isASCIIColumn(text string, bytes []byte) bool {
	if len(text) > 8*longRow {
		return false
	}
	shown := make([]byte, len(bytes))
	for i, b := range bytes {
		shown[i] = '.'
		if b >= ' ' && b <= '~' {
			shown[i] = b
		}
	}
	bare := func(s string) string { return strings.Trim(strings.Join(strings.Fields(s), ""), "|") }
	// A row of digits could show itself, but a column stands apart from the hex.
	apart := strings.HasPrefix(text, "  ") || hexDigits(strings.Join(strings.Fields(text), "")) == ""
	return apart && strings.TrimSpace(text) != "" && bare(text) == bare(string(shown))
}

// mayBeColumn allows a full row a column that an editor or a mailer has altered.
func mayBeColumn(text string, r row) bool {
	all := words(text)
	return len(all) > 0 && len(r.bytes)%16 == 0 && r.offset != "" && all[0].hex == ""
}

// bare reports whether nothing but quoting and timestamps comes before the hex.
func (r row) bare() bool { return !strings.ContainsFunc(r.prefix, unicode.IsLetter) }

// opens reports whether r is unmistakably the first row of a dump.
func (r row) opens() bool {
	switch n := len(r.bytes); {
	case r.offset != "":
		return n >= 8 && r.groups > 1
	case r.bare():
		return n >= 8 && (r.junk == "" || r.groups > 1) || n == 4 && r.junk == "" && r.groups == 1 && strings.TrimFunc(r.prefix, isSeparator) == ""
	default:
		return r.junk == "" && (n >= 16 && r.groups > 1 || n > longRow)
	}
}

// follows reports whether r looks like one more row, perhaps short or damaged,
// in the manner of previous.
func (r row) follows(previous row) bool {
	if len(r.bytes) == 0 || r.digits > previous.digits {
		return false
	}
	alike := shape(r.prefix) == shape(previous.prefix) && (r.offset == "") == (previous.offset == "")
	if alike && (r.junk == "" || r.offset != "") {
		return true
	}
	return r.digits == previous.digits && len(r.bytes) >= 4 && (alike || r.groups > 1 && 2*len(r.bytes) > len(previous.bytes))
}

// shape returns what stays the same in a log's prefix from line to line.
func shape(prefix string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) {
			return r
		}
		return -1
	}, prefix)
}

// Opens reports whether a line is unmistakably a row of a dump.
func Opens(line string) bool { return parseRow(0, line, row{}).opens() }

// OpensWithOffset reports whether a line is a row that has an offset.
func OpensWithOffset(line string) bool {
	r := parseRow(0, line, row{})
	return r.opens() && r.offset != ""
}

// RowRun is how many bytes in succession satisfy [InRow] in a line that opens a
// dump, unless the line is a single word. The first two are digits.
const RowRun = 16

// InRow reports whether b can be part of a row's hex, or of what separates its groups.
func InRow(b byte) bool { return isHexDigit[b] || b >= 0x80 || strings.IndexByte(" \t,xX\"`", b) >= 0 }

// IsDigit reports whether b is a hexadecimal digit.
func IsDigit(b byte) bool { return isHexDigit[b] }

var isHexDigit = func() (table [256]bool) {
	for _, b := range []byte("0123456789abcdefABCDEF") {
		table[b] = true
	}
	return table
}()

// MayOpen is a quick test that fails for most lines that open no dump, such as
// tables of numbers. It looks for 8 bytes in groups of one size, or for 4 alone.
func MayOpen(line []byte) bool {
	size, total, groups := 0, 0, 0
	for at := 0; at < len(line); at++ {
		start := at
		for at < len(line) && isHexDigit[line[at]] {
			at++
		}
		n := at - start
		switch {
		case n == 0 && line[at] > ' ' && line[at] < 0x80 && line[at] != ',' && line[at] != '"':
			size, total, groups = 0, 0, 0
		case n == 0, n == 1 && line[start] == '0' && at < len(line) && line[at]|0x20 == 'x':
		case n%2 != 0:
			size, total, groups = 0, 0, 0
		case n == size || n < size && total+n >= 16 && groups > 1:
			total, groups = total+n, groups+1
		default:
			size, total, groups = n, n, 1
		}
		if total >= 16 && groups > 1 || total > 2*longRow || total >= 8 && len(line) <= total+RowRun {
			return true
		}
	}
	return false
}
