package smconf

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// maxPartitionsSize has room for 300,000 members.
	maxPartitionsSize = 8 << 20
	maxPartitions     = 4096
	maxGroups         = 4096
	maxWarnings       = 20
)

var (
	// partitionRule finds the start of a rule that gives its key.
	partitionRule = regexp.MustCompile(`(?im)^[^#\n:;]*=\s*(0x[0-9a-f]+|\d+)[^#\n:;]*:`)
	shellPrompt   = regexp.MustCompile(`^\S*\$ `)
)

// ReadPartitions reads a partitions.conf, as opensm(8) describes it under
// PARTITION CONFIGURATION, and calls it name in messages.
//
// The partitions come in the order that OpenSM gives a new P_Key table. The default
// one is first, and the ports that no rule puts in it are its limited members.
// A file that OpenSM would discard whole, for one bad rule, is an error.
func ReadPartitions(r io.Reader, name string) ([]Partition, []Warning, error) {
	text, err := readText(r, name, "partitions.conf", maxPartitionsSize)
	if err != nil {
		return nil, nil, err
	}
	first := &Partition{Name: "Default", Key: ib.DefaultPKey.Partition(), Members: []Member{{}, {Self: true, Full: true}}}
	p := partitionParser{
		file: name, byKey: map[ib.PKey]*Partition{first.Key: first}, byName: map[string]*Partition{first.Name: first},
		groups: map[ib.GID]bool{},
	}
	for number, line := range contentLines(text) {
		p.line = number
		if err := p.parseLine(line); err != nil {
			return nil, nil, fmt.Errorf("%s:%d: %w", name, number, err)
		}
	}
	if p.rules == 0 {
		p.line = 1
		p.warnf("the file has no rule, so every port is a full member of the default partition")
		return []Partition{DefaultPartition()}, p.warnings, nil
	}
	if p.rule != nil {
		p.warnf("the last rule does not end with a semicolon; is the file cut short?")
	}
	delete(p.byKey, first.Key)
	partitions := []Partition{*first}
	for _, partition := range p.byKey {
		if partition.Members != nil {
			partitions = append(partitions, *partition)
		}
	}
	// OpenSM sorts the keys by their bytes on the wire, read as little-endian.
	slices.SortFunc(partitions[1:], func(a, b Partition) int {
		return cmp.Compare(bits.ReverseBytes16(uint16(a.Key)), bits.ReverseBytes16(uint16(b.Key)))
	})
	return partitions, p.warnings, nil
}

type partitionParser struct {
	file     string
	line     int
	warnings []Warning

	byKey    map[ib.PKey]*Partition
	byName   map[string]*Partition
	groups   map[ib.GID]bool
	invented ib.PKey // the last key that was made up
	rules    int
	rule     *rule // nil between rules
}

// rule is the part of a rule before its colon.
type rule struct {
	*Partition
	line   int
	member Member // what the flags say of each
	group  group
}

func (p *partitionParser) warnf(format string, args ...any) {
	if len(p.warnings) < maxWarnings {
		p.warnings = append(p.warnings, Warning{File: p.file, Line: p.line, Text: fmt.Sprintf(format, args...)})
	}
}

func (p *partitionParser) parseLine(line string) error {
	if p.rules == 0 && shellPrompt.MatchString(line) {
		return nil
	}
	for line != "" {
		part, rest, ends := strings.Cut(line, ";")
		if p.rule == nil && strings.TrimSpace(part) != "" {
			heading, members, found := strings.Cut(part, ":")
			if !found {
				return fmt.Errorf("%.40q starts no rule; one looks like \"name=0x10, ipoib : ALL=full ;\"", strings.TrimSpace(part))
			}
			if err := p.parseHeading(heading); err != nil {
				return err
			}
			part = members
		}
		if err := p.parseMembers(part); err != nil {
			return err
		}
		if ends {
			p.rule = nil
		}
		line = rest
	}
	return nil
}

// assignment splits "name = value".
func assignment(text string) (name, value string) {
	name, value, _ = strings.Cut(text, "=")
	return strings.TrimSpace(name), strings.TrimSpace(value)
}

// abbreviates reports whether word starts full. OpenSM takes "limi" for "limited".
func abbreviates(word, full string) bool {
	return word != "" && len(word) <= len(full) && strings.EqualFold(word, full[:len(word)])
}

// is reports whether a word is a keyword, and warns if OpenSM would not think so.
func (p *partitionParser) is(word, keyword string) bool {
	fits := abbreviates(word, keyword)
	if fits && !strings.HasPrefix(keyword, word) {
		p.warnf("OpenSM knows %q only when it is written %s", word, keyword)
	}
	return fits
}

func (p *partitionParser) parseHeading(heading string) error {
	title, flags, _ := strings.Cut(heading, ",")
	partition, err := p.partition(assignment(title))
	if err != nil {
		return err
	}
	p.rule = &rule{Partition: partition, line: p.line, group: usualGroup()}
	p.rules++
	ipoib := false
	for flag := range strings.SplitSeq(flags, ",") {
		switch name, value := assignment(flag); {
		case p.is(name, "ipoib"):
			ipoib = true
		case p.is(name, "indx0"):
			p.rule.member.First = true
		case p.is(name, "defmember"):
			p.rule.member.Full = p.isFull(value)
		default:
			if err := p.setGroupFlag(&p.rule.group, name, value); err != nil {
				return err
			}
		}
	}
	partition.SL = p.rule.group.SL
	if ipoib {
		return p.addGroup(p.rule.group, broadcastMGID)
	}
	return nil
}

// partition finds or adds the partition of a rule, as osm_prtn_make_new does.
func (p *partitionParser) partition(name, number string) (*Partition, error) {
	if number == "" && name != "" && name[0] >= '0' && name[0] <= '9' {
		name, number = "", name
	}
	n, err := unsigned(cmp.Or(number, "0"), 16)
	if err != nil {
		return nil, fmt.Errorf("the P_Key %w", err)
	}
	key := ib.PKey(n).Partition()
	if key == 0 {
		if known := p.byName[name]; known != nil && name != "" {
			return known, nil
		}
		p.invented++
		for p.byKey[p.invented] != nil {
			p.invented++
		}
		key = p.invented
	}
	if p.byKey[key] == nil {
		if len(p.byKey) == maxPartitions {
			return nil, fmt.Errorf("the file has more than the limit of %d partitions", maxPartitions)
		}
		p.byKey[key] = &Partition{Name: name, Key: key}
		p.byName[name] = cmp.Or(p.byName[name], p.byKey[key])
	}
	return p.byKey[key], nil
}

func (p *partitionParser) isFull(membership string) bool {
	if p.is(membership, "full") || p.is(membership, "both") {
		return true
	}
	if !abbreviates(membership, "limited") {
		p.warnf("%.40q is none of full, limited and both, and counts as limited", membership)
	}
	return false
}

func (p *partitionParser) parseMembers(list string) error {
	for strings.TrimSpace(list) != "" {
		item, rest, _ := strings.Cut(list, ",")
		name, value := assignment(item)
		switch {
		case strings.EqualFold(name, "mgid"): // its flags take the rest of the line
			return p.parseGroup(value, rest)
		case strings.Contains(item, ":"):
			return fmt.Errorf("%.40q is no member; does the rule of line %d lack its semicolon?", strings.TrimSpace(item), p.rule.line)
		case name != "" && !p.is(name, "NONE"):
			if err := p.addMember(name, value); err != nil {
				return err
			}
		}
		list = rest
	}
	return nil
}

func (p *partitionParser) addMember(name, membership string) error {
	m := p.rule.member
	if strings.ContainsAny(membership, " =") {
		return fmt.Errorf("a comma is missing in %.60q", name+"="+membership)
	}
	if membership != "" {
		m.Full = p.isFull(membership)
	}
	switch {
	case p.is(name, "ALL"):
	case p.is(name, "ALL_CAS"):
		m.Type = ib.CA
	case p.is(name, "ALL_SWITCHES"):
		m.Type = ib.Switch
	case p.is(name, "ALL_ROUTERS"):
		m.Type = ib.Router
	case p.is(name, "SELF"):
		m.Self = true
	case strings.EqualFold(name, "ALL_VCAS"): // NVIDIA's word for virtual ports, which no topology has
		return nil
	default:
		guid, err := unsigned(name, 64)
		if err != nil || guid == 0 {
			return fmt.Errorf("%.40q is no member: give a port's GUID after 0x, ALL, ALL_CAS, ALL_SWITCHES, ALL_ROUTERS or SELF", name)
		}
		m.Port = ib.GUID(guid)
	}
	p.rule.Members = append(p.rule.Members, m)
	return nil
}

func (p *partitionParser) parseGroup(address, flags string) error {
	mgid, err := ib.ParseGID(address)
	if err != nil || mgid[0] != 0xff {
		return fmt.Errorf("mgid %.60q is not a multicast GID, such as ff12:401b::1", address)
	}
	g := p.rule.group
	g.TrafficClass = 0 // the one flag that OpenSM does not hand down
	for flag := range strings.SplitSeq(flags, ",") {
		name, value := assignment(flag)
		if err := p.setGroupFlag(&g, name, value); err != nil {
			return err
		}
	}
	switch key := ib.PKey(binary.BigEndian.Uint16(mgid[4:])); {
	case isIP(mgid) && key != 0 && key != p.rule.Key|fullMember:
		p.warnf("group %v is not made: its P_Key is not that of the partition, %v", mgid, p.rule.Key|fullMember)
	case isIP(mgid) && (g.Rate != p.rule.group.Rate || g.MTU != p.rule.group.MTU):
		p.warnf("group %v is not made: an IP group must have the partition's rate and mtu", mgid)
	default:
		return p.addGroup(g, mgid)
	}
	return nil
}

func (p *partitionParser) setGroupFlag(g *group, name, value string) (err error) {
	number := func(size int) (n uint64) {
		n, err = unsigned(value, size)
		return n
	}
	switch {
	case name == "":
	case p.is(name, "mtu"):
		if g.MTU = ib.MTU(number(3)); g.MTU < ib.MTU256 || g.MTU > ib.MTU4096 {
			err = errors.New("it is a code from 1 to 5, where 4 means 2048 bytes and 5 means 4096")
		}
	case p.is(name, "rate"):
		if g.Rate = ib.Rate(number(6)); g.Rate.Gbps() == 0 {
			err = errors.New("it is a code, such as 3 for 10 Gb/s, 7 for 40 or 16 for 100")
		}
	case p.is(name, "scope"):
		g.scopes |= 1 << number(4) &^ 1
	case p.is(name, "sl"):
		g.SL = ib.SL(number(4))
	case p.is(name, "Q_Key"):
		g.QKey = ib.QKey(number(32))
	case p.is(name, "TClass"):
		g.TrafficClass = uint8(number(8))
	case p.is(name, "FlowLabel"):
		g.FlowLabel = uint32(number(20))
	default:
		p.warnf("%.40q is no flag, and is ignored", name)
	}
	if err != nil {
		return fmt.Errorf("%s=%.40q: %w", name, value, err)
	}
	return nil
}

// addGroup makes one group for each scope. The first with an MGID stays.
func (p *partitionParser) addGroup(g group, mgid ib.GID) error {
	for scope := range uint8(16) {
		if cmp.Or(g.scopes, 1<<linkLocal)>>scope&1 == 0 {
			continue
		}
		if r := g.record(mgid, p.rule.Key, scope); !p.groups[r.MGID] {
			p.groups[r.MGID], p.rule.Groups = true, append(p.rule.Groups, r)
		}
	}
	if len(p.groups) > maxGroups {
		return fmt.Errorf("the file has more than the limit of %d multicast groups", maxGroups)
	}
	return nil
}
