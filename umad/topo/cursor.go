package topo

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// cursor takes a line apart from the left, skipping blanks. It keeps the first
// error, so that a parser can check once, at its end.
type cursor struct {
	rest string
	err  error
}

func (c *cursor) skipBlanks() { c.rest = strings.TrimLeftFunc(c.rest, unicode.IsSpace) }

func (c *cursor) fail(what string) {
	c.skipBlanks()
	if c.err != nil {
		return
	}
	if c.rest == "" {
		c.err = fmt.Errorf("the line ends where %s should be", what)
	} else {
		c.err = fmt.Errorf("expected %s at %s", what, excerpt(c.rest))
	}
}

// take skips token if it comes next, in any letter case.
func (c *cursor) take(token string) bool {
	c.skipBlanks()
	if len(c.rest) < len(token) || !strings.EqualFold(c.rest[:len(token)], token) {
		return false
	}
	c.rest = c.rest[len(token):]
	return true
}

func (c *cursor) expect(token string) {
	if !c.take(token) {
		c.fail(strconv.Quote(token))
	}
}

// word takes letters, digits and the question marks of an unknown speed.
func (c *cursor) word() string {
	c.skipBlanks()
	after := strings.TrimLeftFunc(c.rest, func(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '?' })
	word := c.rest[:len(c.rest)-len(after)]
	c.rest = after
	return word
}

// number takes a decimal number of that many bits, or a hexadecimal one after 0x.
func (c *cursor) number(what string, bits int) int {
	before, base := c.rest, 10
	if c.take("0x") {
		base = 16
	}
	n, err := strconv.ParseUint(c.word(), base, bits)
	if err != nil {
		c.rest = before
		c.fail(fmt.Sprintf("%s from 0 to %d", what, 1<<bits-1))
		return 0
	}
	return int(n)
}

func (c *cursor) guid() ib.GUID {
	before := c.rest
	guid, err := ib.ParseGUID(c.word())
	if err != nil {
		c.rest = before
		c.fail("a GUID")
	}
	return guid
}

// optionalGUID takes a GUID in parentheses, or returns zero.
func (c *cursor) optionalGUID() ib.GUID {
	if !c.take("(") {
		return 0
	}
	defer c.expect(")")
	return c.guid()
}

func (c *cursor) quoted(what string) string {
	before := c.rest
	if c.take(`"`) {
		if text, after, closed := strings.Cut(c.rest, `"`); closed {
			c.rest = after
			return text
		}
	}
	c.rest = before
	c.fail(what + " in double quotes")
	return ""
}

// port takes [3], and the [ext 9] that may follow it in a chassis.
func (c *cursor) port() int {
	c.expect("[")
	number := c.number("a port number", 8)
	c.expect("]")
	if c.take("[ext") {
		c.number("a port number", 16)
		c.expect("]")
	}
	return number
}

// remarks is what may stand in the free text around a description.
type remarks struct {
	lid      ib.LID
	lmc      uint8
	enhanced bool
	rate     rate
	odd      string // a rate that could not be read
}

// remarks takes the rest of the line.
func (c *cursor) remarks() (r remarks) {
	var options rate
	for c.skipBlanks(); c.rest != "" && c.err == nil; c.skipBlanks() {
		switch word := strings.ToLower(c.word()); {
		case word == "":
			c.rest = c.rest[1:]
		case word == "lid":
			r.lid = cmp.Or(r.lid, ib.LID(c.number("a LID", 16)))
		case word == "lmc":
			r.lmc = uint8(c.number("an LMC", 3))
		case word == "enhanced":
			r.enhanced = true
		case (word == "w" || word == "s" || word == "e") && c.take("="):
			options.setOption(word, c.number("a number", 8))
		default:
			if lanes, speed, ok := strings.Cut(word, "x"); ok && lanes != "" && strings.Trim(lanes, "0123456789?") == "" && lanes != "0" {
				r.rate, ok = parseRate(lanes+"x", cmp.Or(speed, c.speedWord()))
				if !ok {
					r.odd = word
				}
			}
		}
	}
	r.rate = rate{cmp.Or(r.rate.width, options.width), cmp.Or(r.rate.speed, options.speed)}
	return r
}

// speedWord returns the next word without taking it, for the EDR of "4x EDR".
func (c cursor) speedWord() string { return c.word() }

var widthNames, speedNames = namesOf(ib.Width1x, ib.Width2x), namesOf(ib.SDR, ib.XDR)

func namesOf[T interface {
	~uint8 | ~uint16
	fmt.Stringer
}](first, last T) map[string]T {
	names := map[string]T{}
	for code := first; code <= last; code <<= 1 {
		names[strings.ToLower(code.String())] = code
	}
	return names
}

func parseRate(width, speed string) (r rate, whole bool) {
	r = rate{widthNames[strings.ToLower(width)], speedNames[strings.ToLower(speed)]}
	return r, r.width != 0 && r.speed != 0
}

// setOption applies one of ibsim's options, each a mask of what is enabled.
func (r *rate) setOption(name string, mask int) {
	highest := 1
	for highest*2 <= mask {
		highest *= 2
	}
	switch {
	case mask == 0:
	case name == "s" && highest <= int(ib.QDR):
		r.speed = max(r.speed, ib.Speed(highest))
	case name == "e" && ib.Speed(highest) <= ib.NDR/ib.FDR:
		r.speed = ib.Speed(highest) * ib.FDR
	case name == "w" && mask == 4: // ibsim's examples give it as a number of lanes
		r.width = ib.Width4x
	case name == "w":
		for _, width := range []ib.Width{ib.Width1x, ib.Width2x, ib.Width4x, ib.Width8x, ib.Width12x} {
			if mask&int(width) != 0 {
				r.width = width
			}
		}
	}
}
