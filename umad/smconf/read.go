package smconf

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	maxEntries = 64
	maxLMC     = 7
	// maxFileSize is fifty times that of a file with every option and comment.
	maxFileSize = 1 << 20
)

// Warning is a line that does not do what it says.
type Warning struct {
	File string
	Line int
	Text string
	// NotModelled says that OpenSM would obey the line, and the [Config] does not.
	NotModelled bool
}

func (w Warning) String() string { return fmt.Sprintf("%s:%d: %s", w.File, w.Line, w.Text) }

// ErrNotConfig is the error for a file that sets none of OpenSM's options.
var ErrNotConfig = errors.New("it sets no option of OpenSM, so it is no opensm.conf")

// Read reads an opensm.conf, and calls it name in messages. Unlike [Load], it
// does not open the files that the options name.
//
// A value that OpenSM would cut, wrap or replace is treated alike, with a
// warning; so is one that does not fit a port with 8 data VLs and arbitration
// tables of 8 entries, as most have. Text that is no value at all is an error.
func Read(r io.Reader, name string) (Config, []Warning, error) {
	text, err := readText(r, name, "opensm.conf", maxFileSize)
	if err != nil {
		return Config{}, nil, err
	}
	p, err := parseConfig(text, name)
	if err != nil {
		return Config{}, nil, err
	}
	for _, option := range []string{partitionsOption, rootsOption} {
		if path := p.pathOf(option); path != "" && path != usualPartitionsFile {
			p.notModelledf("%q is not read; smconf.Load would read it", path)
		}
	}
	return p.config, p.sortedWarnings(), nil
}

// readText returns a file's text with plain line ends. kind is what it should be.
func readText(r io.Reader, name, kind string, limit int) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), int64(limit)+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("%s: %w", name, err)
	case len(text) > limit:
		return "", fmt.Errorf("%s is over %d MiB, too large for any %s", name, limit>>20, kind)
	case bytes.IndexByte(text, 0) >= 0:
		return "", fmt.Errorf("%s holds binary data, so it is no %s", name, kind)
	}
	return lineEnds.Replace(string(text)), nil
}

// contentLines yields the lines that hold more than a comment, with their
// numbers, without the comment, and with single blanks between words.
func contentLines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			line, _, _ = strings.Cut(line, "#")
			if line = strings.Join(strings.Fields(line), " "); line != "" && !yield(number, line) {
				return
			}
		}
	}
}

func parseConfig(text, name string) (*parser, error) {
	p := &parser{file: name, lines: map[string]int{}, paths: map[string]string{}}
	for number, line := range contentLines(text) {
		p.line = number
		if err := p.parseLine(line); err != nil {
			return nil, fmt.Errorf("%s:%d: %s: %w", name, p.line, p.option, err)
		}
	}
	// A line of any text may happen to start with the name of a minor option.
	if len(p.lines) == 0 && p.otherOptions <= p.strangeLines {
		return nil, fmt.Errorf("%s: %w", name, ErrNotConfig)
	}
	p.review()
	return p, nil
}

var (
	lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// buried finds one of our options behind a prefix, as grep -n and mail leave it.
	buried       = regexp.MustCompile(`[\s:>|+-](qos +(true|false)$|(lmc|max_op_vls) +\d+$|(subnet_prefix|routing_engine|root_guid_file|partition_config_file) +\S+$|qos_(ca_|swe_|sw0_|rtr_)?(high_limit|vlarb_high|vlarb_low|sl2vl) +-?\d)`)
	continuation = regexp.MustCompile(`^[\d,:][\d,: ]*$`)
	qosOption    = regexp.MustCompile(`^qos_(?:(ca|swe|sw0|rtr)_)?(max_vls|high_limit|vlarb_high|vlarb_low|sl2vl)$`)
)

type parser struct {
	config   Config
	warnings []Warning
	file     string
	line     int
	option   string
	lines    map[string]int    // where each option that the Config holds was last set
	paths    map[string]string // by the option that names the file

	otherOptions, strangeLines int
	unknown                    []string // options that OpenSM 3.3 does not have
	firstUnknown               int
}

func (p *parser) sortedWarnings() []Warning {
	slices.SortStableFunc(p.warnings, func(a, b Warning) int { return a.Line - b.Line })
	return p.warnings
}

func (p *parser) notModelledf(format string, args ...any) {
	p.warnf(format, args...)
	p.warnings[len(p.warnings)-1].NotModelled = true
}

func (p *parser) warnf(format string, args ...any) {
	p.warnings = append(p.warnings, Warning{File: p.file, Line: p.line, Text: p.option + ": " + fmt.Sprintf(format, args...)})
}

func (p *parser) parseLine(line string) error {
	written, value := line, ""
	if end := strings.IndexAny(line, " ="); end >= 0 {
		written, value = line[:end], line[end:]
	}
	if continuation.MatchString(line) && qosOption.MatchString(p.option) {
		return errors.New("a list cannot go on from the line before; join the two")
	}
	p.option = strings.ToLower(written)
	set := p.setter()
	if set == nil {
		return p.checkIgnored(line, strings.Trim(value, ` ="'`))
	}
	if written != p.option || strings.HasPrefix(strings.TrimSpace(value), "=") {
		p.warnf("OpenSM reads an option only in lower case and without an equals sign")
	}
	value = strings.Trim(value, ` ="'`)
	if value == "" {
		return errors.New("the value is missing")
	}
	if earlier, ok := p.lines[p.option]; ok {
		p.warnf("replaces line %d", earlier)
	}
	p.lines[p.option] = p.line
	return set(value)
}

// checkIgnored makes sure that a line is not one of ours in disguise.
func (p *parser) checkIgnored(line, value string) error {
	if found := buried.FindStringSubmatchIndex(strings.ToLower(line)); found != nil {
		p.option = strings.Fields(strings.ToLower(line)[found[2]:])[0]
		return errors.New("other text comes before the option; remove it, or start the line with #")
	}
	p.reviewOther(value)
	return nil
}

func (p *parser) setter() func(value string) error {
	switch p.option {
	case "qos":
		return p.setQoS
	case "subnet_prefix":
		return p.setPrefix
	case "routing_engine":
		return p.setEngines
	case partitionsOption, rootsOption:
		return func(value string) error {
			p.paths[p.option] = value
			return nil
		}
	case "lmc":
		return func(value string) (err error) {
			p.config.LMC, err = p.inRange(value, 0, maxLMC)
			return err
		}
	case "max_op_vls":
		return func(value string) error {
			code, err := p.inRange(value, 1, 5)
			p.config.MaxOpVLs = mad.VLs(code)
			return err
		}
	}
	parts := qosOption.FindStringSubmatch(p.option)
	if parts == nil {
		return nil
	}
	return func(value string) error { return p.setQoSOption(p.options(parts[1]), parts[2], value) }
}

func (p *parser) options(portType string) *Options {
	c := &p.config
	return map[string]*Options{"": &c.All, "ca": &c.CA, "swe": &c.SwitchExternal, "sw0": &c.SwitchPort0, "rtr": &c.Router}[portType]
}

func (p *parser) setQoS(value string) error {
	p.config.QoS = strings.EqualFold(value, "TRUE")
	switch {
	case p.config.QoS && value != "TRUE":
		p.warnf("OpenSM takes anything but TRUE, in capitals, as FALSE")
	case !p.config.QoS && !strings.EqualFold(value, "FALSE"):
		return fmt.Errorf("%q is neither TRUE nor FALSE", value)
	}
	return nil
}

func (p *parser) setPrefix(value string) (err error) {
	if p.config.SubnetPrefix, err = unsigned(value, 64); err != nil {
		return fmt.Errorf("%w, such as 0xfe80000000000000", err)
	}
	if p.config.SubnetPrefix>>56 == 0xff || p.config.SubnetPrefix == 0 {
		return fmt.Errorf("%s is zero or starts a multicast GID", value)
	}
	return nil
}

// unsigned reads a number of that many bits as C does.
func unsigned(text string, bits int) (uint64, error) {
	n, err := strconv.ParseUint(text, 0, bits)
	if err != nil || onlyInGo(text) {
		return 0, fmt.Errorf("%.40q is not a %d-bit number in decimal, or in hexadecimal after 0x", text, bits)
	}
	return n, nil
}

// onlyInGo reports whether a number is written in a way that C does not read.
func onlyInGo(number string) bool {
	return strings.ContainsAny(number, "_oO") || strings.HasPrefix(strings.ToLower(number), "0b")
}

func (p *parser) setQoSOption(o *Options, name, value string) (err error) {
	switch name {
	case "vlarb_high":
		o.High, err = p.arbitration(value)
	case "vlarb_low":
		o.Low, err = p.arbitration(value)
	case "sl2vl":
		o.SLToVL, err = p.slToVL(value)
	case "high_limit":
		var n int64
		n, err = p.number(value)
		o.HighLimit = nil
		if n > 255 {
			p.warnf("%d is above 255, so the option does not count", n)
		} else if n >= 0 { // -1 is how OpenSM writes "not set"
			o.HighLimit = new(uint8(n))
		}
	case "max_vls":
		var n int64
		if n, err = p.number(value); n > 0 && n < commonVLs {
			p.warnf("limits nothing in OpenSM; max_op_vls does")
		}
	}
	return err
}

// number reads an integer as C does.
func (p *parser) number(text string) (int64, error) {
	text = strings.TrimSpace(text)
	n, err := strconv.ParseInt(text, 0, 33)
	if err != nil || onlyInGo(text) {
		return 0, fmt.Errorf("%q is not a 32-bit number in decimal, in hexadecimal after 0x or in octal after 0", text)
	}
	if decimal, err := strconv.ParseInt(text, 10, 64); err == nil && decimal != n {
		p.warnf("%s is octal, and so means %d", text, n)
	}
	return n, nil
}

func (p *parser) inRange(text string, low, high int64) (uint8, error) {
	n, err := p.number(text)
	if err == nil && (n < low || n > high) {
		p.warnf("%d is not from %d to %d, so the default applies", n, low, high)
		n = 0
	}
	return uint8(n), err
}

// wrapped reads a number that OpenSM keeps modulo limit.
func (p *parser) wrapped(what, text string, limit uint32) (uint8, error) {
	n, err := p.number(text)
	kept := uint32(n) % limit
	if int64(kept) != n {
		p.warnf("%s %d is not from 0 to %d, and becomes %d", what, n, limit-1, kept)
	}
	return uint8(kept), err
}

// list splits a value at its commas. It is nil for "(null)", OpenSM's "not set".
func (p *parser) list(value string, most int) []string {
	if strings.EqualFold(value, unset) {
		return nil
	}
	items := strings.Split(strings.TrimSuffix(value, ","), ",")
	if len(items) > most {
		p.warnf("has %d entries, and only the first %d count", len(items), most)
		items = items[:most]
	}
	if strings.Contains(value, " ,") || strings.Contains(value, " :") {
		p.warnf("OpenSM misreads a list with a blank before a comma or colon")
	}
	return items
}

func (p *parser) arbitration(value string) (entries []mad.VLArbEntry, _ error) {
	for _, item := range p.list(value, maxEntries) {
		vlText, weightText, ok := strings.Cut(item, ":")
		if !ok {
			return nil, fmt.Errorf("%q is not VL:weight", item)
		}
		vl, vlErr := p.wrapped("VL", vlText, uint32(ib.ManagementVL))
		weight, weightErr := p.wrapped("weight", weightText, 256)
		if vlErr != nil || weightErr != nil {
			return nil, cmp.Or(vlErr, weightErr)
		}
		entries = append(entries, mad.VLArbEntry{VL: ib.VL(vl), Weight: weight})
	}
	return entries, nil
}

func (p *parser) slToVL(value string) (vls []ib.VL, _ error) {
	const levels = int(ib.MaxSL) + 1
	for _, item := range p.list(value, levels) {
		vl, err := p.wrapped("VL", item, 16)
		if err != nil {
			return nil, err
		}
		vls = append(vls, ib.VL(vl))
	}
	if vls != nil && len(vls) < levels {
		p.warnf("has %d of %d entries, so SL %d and above map to VL 0", len(vls), levels, len(vls))
	}
	return vls, nil
}
