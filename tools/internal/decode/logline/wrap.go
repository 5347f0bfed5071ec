package logline

import (
	"regexp"
	"strings"
)

// vocabulary holds the words that a report is read by.
var vocabulary = func() map[string]bool {
	words := strings.Fields("status number vendor vend err synd syndrome syndrom completion peer polling remotegid remotegids localgid dlid rlid dgid qpn opcode len vendor_err vend_err wr_id")
	for _, name := range statusNames {
		words = append(words, strings.Fields(name.words)...)
	}
	set := map[string]bool{}
	for _, word := range words {
		set[word] = true
	}
	return set
}()

var (
	restOfNumber = regexp.MustCompile(`^(?:[0-9a-f]{1,2}(?:$|[)\],]| [a-z(])|x[0-9a-f]|\d*(?:\.\d+){0,3}<|\.\d)`)
	// The last two are the second lines of UCX's reports.
	restOfReport    = regexp.MustCompile(`(?i)^(?:with status|status number|vend|err(?:or)? \d|opcode|len\b|for wr_id|wr_?id|localgid|remotegid|hca |\((?:send|recv|flush|\d+)\))|qp 0x\w+ wqe\[|\[rqpn `)
	endsInLabel     = regexp.MustCompile(`(?i)(?:^|[^a-z_]|vend_|vendor_|local|remote)(?:with|status|number|vendor|vend|err|error|synd|syndrome|peer|gids?|lid|hca)[=:]?$`)
	beginsWithValue = regexp.MustCompile(`(?i)^(?:[=:(]|status\b|mlx\d|(?:0x)?[0-9a-f]{1,3}(?:$|[ ,)\]])|\d+\.\d+\.\d+\.)`)
)

// narrowest is less than the width of any terminal.
const narrowest = 40

func isWordByte(r rune) bool { return r == '_' || r < 0x80 && isLetter(byte(r)) }

// join puts two pieces of a broken line together. A terminal breaks a line
// anywhere, and a mailer drops a space, so the words at the break decide.
func join(head, tail string) string {
	if head == "" || tail == "" {
		return head + tail
	}
	last := head[len(strings.TrimRightFunc(head, isWordByte)):]
	first := tail[:len(tail)-len(strings.TrimLeftFunc(tail, isWordByte))]
	word := strings.ToLower(last + first)
	name, at, isEnum := findName(word, false)
	inWord := last != "" && first != "" && (vocabulary[word] || isEnum && at < len(last) && at+len(name.words) > len(last))
	inNumber := len(head) >= narrowest && (isDigit(head[len(head)-1]) || strings.HasSuffix(head, "0x") || strings.HasSuffix(head, ".")) && restOfNumber.MatchString(tail)
	if inWord || inNumber {
		return head + tail
	}
	return head + " " + tail
}

// continues reports whether tail is the rest of head, and not the next line of the log.
func continues(head, tail string) bool {
	return len(join(head, tail)) == len(head)+len(tail) || restOfReport.MatchString(tail) ||
		!hasVendorCode(head) && hasVendorCode(tail) ||
		endsInLabel.MatchString(head[max(0, len(head)-24):]) && beginsWithValue.MatchString(tail)
}

func hasVendorCode(text string) bool {
	_, ok := newLine(text).find(vendorCode)
	return ok
}

// Extend reads a report again with the line after it, if that line is the rest of it.
func Extend(head, tail string) (r Report, whole string, ok bool) {
	if len(head) > longest || !continues(head, tail) {
		return r, "", false
	}
	whole = join(head, tail)
	r, ok = Parse(whole)
	return r, whole, ok && (r.Vendor == nil || *r.Vendor <= 0xff)
}

// ParseBroken reads a report that was broken before its status ended, so that its
// head is no report. Two unrelated lines do not make one.
func ParseBroken(head, tail string) (r Report, whole string, ok bool) {
	whole = join(head, tail)
	r, ok = Parse(whole)
	return r, whole, ok && (r.start < len(head) && r.end > len(head) || r.start >= len(head) && endsInLabel.MatchString(head))
}
