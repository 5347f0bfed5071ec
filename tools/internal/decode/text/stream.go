package text

import (
	"cmp"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logline"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// stream decodes the lines of one source.
type stream struct {
	*decoder
	hexdump.Joiner
	source   logfile.Source
	lastLine int
	since    int // no record that is still to come begins before this line

	title     title
	titleAge  int // in lines of this source
	attribute attribute
	sawMAD    bool // a whole MAD was dumped since the attribute was named

	commands commandDumps

	// report is held back, in case the rest of its line or the CQE that it reports follows.
	report *heldReport
	// head is the line before, if it may be the start of a broken report.
	head     string
	headLine int
}

type heldReport struct {
	logline.Report
	line int
	text string
	age  int // in lines of this source
}

func (d *decoder) newStream(source logfile.Source) *stream {
	s := &stream{decoder: d, source: source}
	s.Handler = s
	return s
}

func (s *stream) take(number int, message string) {
	s.lastLine = number
	wasInDump := s.InDump()
	if s.takeCommandLine(number, message) {
		s.Close()
	} else {
		s.Joiner.Line(number, message)
	}
	if !wasInDump || !s.InDump() {
		s.since = number
	}
	for _, d := range s.commands.open {
		s.since = min(s.since, d.Line)
	}
	if s.report != nil {
		s.since = min(s.since, s.report.line)
	}
}

func (s *stream) isBusy() bool {
	return s.InDump() || s.title.kind != "" || s.report != nil || s.head != "" || len(s.commands.open) > 0
}

// linesWanted returns how many more lines can decide what the stream holds.
func (s *stream) linesWanted() int {
	if s.InDump() {
		return hexdump.MaxInterruption + 1
	}
	return 1
}

// end passes on all that the stream holds.
func (s *stream) end() {
	s.Close()
	s.endCommands()
	s.flushReport()
	s.title, s.head = title{}, ""
}

func (s *stream) IsTitle(text string) bool { return parseTitle(0, text).kind != "" }

func (s *stream) Text(line int, text string) {
	extended := s.readReport(line, text)
	s.titleAge++
	if t := parseTitle(line, text); t.kind != "" && !extended {
		s.title, s.titleAge = t, 0
	} else if s.titleAge >= titleReach {
		s.title = title{}
	}
	if a, ok := parseAttribute(line, text); ok {
		s.attribute, s.sawMAD = a, false
	}
	if address := logline.OwnAddress(text); address != "" && s.Identify != nil && s.source.Host != "" {
		s.Identify(s.source.Host, address)
	}
}

// readReport holds the report in a line, and says whether the line only extended the one before.
func (s *stream) readReport(line int, text string) (extended bool) {
	head := s.head
	s.head = ""
	r, ok := logline.Parse(text)
	if head != "" && (!ok || r.Peer+r.PeerAddress == "") {
		if broken, whole, isBroken := logline.ParseBroken(head, text); isBroken {
			r, ok, text, line = broken, true, whole, s.headLine
		}
	}
	held := s.report
	if ok {
		s.flushReport()
		s.report = &heldReport{Report: r, line: line, text: text}
		return false
	}
	if held != nil && held.age == 0 {
		if longer, whole, isRest := logline.Extend(held.text, text); isRest {
			held.Report, held.text = longer, whole
			return true
		}
	}
	if held != nil {
		held.age++
		if held.age >= titleReach || s.title.kind == "" && !s.IsTitle(text) {
			s.flushReport()
		}
	}
	if logline.MayReport(strings.ToLower(text)) {
		s.head, s.headLine = text, line
	}
	return false
}

func (s *stream) flushReport() {
	held := s.report
	if held == nil {
		return
	}
	s.report = nil
	r := record.Record{Kind: record.Status, Line: held.line, Time: logfile.Time(held.text), Summary: held.String(), Assumed: held.Assumed}
	if held.Event != nil {
		r.Kind, r.Notes = record.Event, []string{held.Event.Meaning}
		r.PortDown, r.Silence = held.Event.PortDown, held.Event.Silence
	} else {
		r.Failure = record.Explain(held.Status)
		r.Failure.Syndrome, r.Failure.Vendor = held.Syndrome, held.Vendor
		s.explainAsEFA(r.Failure, held.text)
	}
	if held.UnclearVendor != "" {
		r.Notes = append(r.Notes, "The line does not show which program printed it, so the vendor code's base is unknown.")
	}
	setEnds(&r, held.Ends)
	s.add(r)
}

func setEnds(r *record.Record, e logline.Ends) {
	r.Host, r.Device, r.Address, r.Peer, r.PeerAddress = cmp.Or(r.Host, e.Host), e.Device, e.Address, e.Peer, e.PeerAddress
	r.QPN = cmp.Or(r.QPN, e.QPN)
}

// add passes a record on, with the best name that there is for its host.
func (s *stream) add(r record.Record) {
	if r.Host == "" || s.source.Host != "" && !strings.HasPrefix(s.source.Host, "rank ") {
		r.Host = s.source.Host
	}
	s.found++
	s.waiting = append(s.waiting, r)
}
