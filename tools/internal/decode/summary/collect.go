// Package summary sums up the failures in the logs of a job.
//
// A [Collector] counts the records of each kind, host and peer. Its [Report] gives
// the two ends one name each (names.go), and looks for what the failures have in
// common (suspects.go).
package summary

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/fabric"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// mostGroups is how many pairs of ports are told apart: every pair of 256 hosts.
const mostGroups = 1 << 16

// Report is what the logs of a job say.
type Report struct {
	Failures int `json:"failures"` // all but the flushes
	Flushes  int `json:"flushes"`
	// First is the earliest failure, or if there are only flushes the earliest of those.
	First    *Group    `json:"first,omitempty"`
	Suspects []Suspect `json:"suspects"` // likeliest first
	Groups   []*Group  `json:"groups"`   // earliest first, and flushes last
	Notes    []string  `json:"notes,omitempty"`
}

// Group is the failures of one kind between one host and one peer.
type Group struct {
	Kind   string `json:"kind"`
	Status uint8  `json:"status,omitempty"` // as in enum ibv_wc_status, if they are completions
	Host   string `json:"host,omitempty"`
	Peer   string `json:"peer,omitempty"`
	Count  int    `json:"count"`

	// The rest describe the first of them.
	File    string    `json:"file"`
	Line    int       `json:"line"`
	Time    time.Time `json:"time,omitzero"`
	Summary string    `json:"summary"`
	Assumed []string  `json:"assumed,omitempty"`

	key
	meaning  string
	order    int // in the input
	portDown bool
	// silence says that nothing came back, which the fabric may be to blame for.
	silence bool
	// named says that Peer is a host's name, and no address.
	named    bool
	from, to *topo.Port // nil unless a fabric has them
}

// key is a group as the log spells it.
type key struct{ kind, host, device, address, peer, peerAddress string }

func (g *Group) isFlush() bool { return g.Status == uint8(mlx.Flushed) }

// Collector gathers the records of one or more logs.
type Collector struct {
	fabric *fabric.Fabric // or nil
	groups map[key]*Group
	// owners gives the host that has an address, or "" if several claim it.
	owners   map[string]string
	added    int
	overflow bool
}

// NewCollector returns an empty Collector. The fabric may be nil.
func NewCollector(f *fabric.Fabric) *Collector {
	return &Collector{fabric: f, groups: map[key]*Group{}, owners: map[string]string{}}
}

// Identify notes that a host has an address.
func (c *Collector) Identify(host, address string) {
	switch owner, known := c.owners[address]; {
	case host == "" || address == "":
	case known && fabric.HostKey(owner) != fabric.HostKey(host):
		c.owners[address] = "" // as containers' private addresses are
	case !known && len(c.owners) < mostGroups:
		c.owners[address] = strings.Clone(host)
	}
}

// Add counts a record, if it is a failure.
func (c *Collector) Add(file string, r record.Record) {
	k := key{r.Summary, r.Host, r.Device, r.Address, r.Peer, r.PeerAddress}
	g := Group{Count: 1, File: file, Line: r.Line, Time: r.Time, Summary: r.Summary, order: c.added, portDown: r.PortDown}
	switch {
	case r.Failure != nil:
		k.kind, g.Status, g.meaning = r.Failure.Name, r.Failure.Status, r.Failure.Meaning
		g.silence = g.Status == uint8(mlx.RetryExceeded)
	case r.Kind == record.Event:
		g.meaning, g.silence = r.Notes[0], r.Silence
	default:
		return
	}
	if r.Kind == record.Status {
		g.Assumed = r.Assumed
	}
	c.added++
	c.Identify(r.Host, r.Address)
	if c.groups[k] == nil && len(c.groups) >= mostGroups {
		k, c.overflow = key{kind: k.kind}, true
	}
	if known := c.groups[k]; known != nil {
		known.merge(&g)
		return
	}
	// The strings are parts of a line, which may be long.
	g.key = key{k.kind, strings.Clone(k.host), strings.Clone(k.device), k.address, strings.Clone(k.peer), strings.Clone(k.peerAddress)}
	g.Kind = k.kind
	c.groups[g.key] = new(g)
}

// merge adds another group's failures to g.
func (g *Group) merge(other *Group) {
	g.Count += other.Count
	if compareFirsts(other, g, !g.Time.IsZero() && !other.Time.IsZero()) < 0 {
		g.File, g.Line, g.Time, g.Summary, g.Assumed, g.order = other.File, other.Line, other.Time, other.Summary, other.Assumed, other.order
	}
}

// compareFirsts orders groups by their first failures: by the clock, or else as the input has them.
func compareFirsts(a, b *Group, byClock bool) int {
	if byClock {
		ta, tb := a.Time, b.Time
		if ta.Year() == 0 || tb.Year() == 0 { // syslog gives none
			ta, tb = ta.AddDate(-ta.Year(), 0, 0), tb.AddDate(-tb.Year(), 0, 0)
		}
		if order := ta.Compare(tb); order != 0 {
			return order
		}
	}
	if a.File == b.File && a.Line != b.Line {
		return cmp.Compare(a.Line, b.Line)
	}
	return cmp.Compare(a.order, b.order)
}

// Report sums up what was added.
func (c *Collector) Report() *Report {
	r := &Report{Suspects: []Suspect{}, Groups: []*Group{}}
	var failures, flushes []*Group
	for _, g := range c.named() {
		if g.isFlush() {
			flushes, r.Flushes = append(flushes, g), r.Flushes+g.Count
		} else {
			failures, r.Failures = append(failures, g), r.Failures+g.Count
		}
	}
	byClock := sortByFirsts(failures)
	sortByFirsts(flushes)
	r.Groups = append(r.Groups, mergeAlike(slices.Concat(failures, flushes))...)
	if len(r.Groups) > 0 {
		r.First = r.Groups[0]
	}
	r.Suspects = append(r.Suspects, findSuspects(failures, c.fabric)...)
	r.Notes = c.notes(r, failures, byClock)
	return r
}

// sortByFirsts puts the earliest group first, and reports whether all have a time to go by.
func sortByFirsts(groups []*Group) (byClock bool) {
	byClock = !slices.ContainsFunc(groups, func(g *Group) bool { return g.Time.IsZero() })
	slices.SortStableFunc(groups, func(a, b *Group) int { return compareFirsts(a, b, byClock) })
	return byClock
}

// mergeAlike joins the sorted groups that differ only in their ports.
func mergeAlike(groups []*Group) (merged []*Group) {
	alike := map[key]*Group{}
	for _, g := range groups {
		k := key{kind: g.Kind, host: g.Host, peer: g.Peer}
		if first := alike[k]; first != nil {
			first.Count += g.Count
			continue
		}
		alike[k] = g
		merged = append(merged, g)
	}
	return merged
}

func (c *Collector) notes(r *Report, failures []*Group, byClock bool) (notes []string) {
	some := func(is func(*Group) bool) bool { return slices.ContainsFunc(failures, is) }
	if r.Failures == 0 && r.Flushes > 0 {
		notes = append(notes, "Flushes only follow a failure or a disconnect. Look for the cause in the peers' logs, and in dmesg.")
	}
	if !byClock && some(func(g *Group) bool { return g.File != r.First.File }) {
		notes = append(notes, "Some failures have no time, so the first is only the first in the order of the files.")
	}
	unnamed := some(func(g *Group) bool { return g.Peer != "" && !g.named })
	switch {
	case c.fabric == nil && unnamed:
		notes = append(notes, "Some peers are known only by an address. --against names them from a snapshot or a topology.")
	case unnamed && !c.fabric.HasLIDs() && some(func(g *Group) bool { return strings.HasPrefix(g.Peer, "LID ") }):
		notes = append(notes, "The fabric's file has no LIDs. Save one from the running fabric with doorbell check --save.")
	case unnamed:
		notes = append(notes, "Some peers' addresses are not in the fabric's file. A port that was down when it was saved is missing from it.")
	}
	if c.overflow {
		notes = append(notes, "The logs name more than 65536 pairs of ports. The later ones are counted without their hosts.")
	}
	return notes
}
