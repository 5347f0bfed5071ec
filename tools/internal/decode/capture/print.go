package capture

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// Print writes the report as text.
func (r *Report) Print(out *record.Printer) {
	out.Line("%s in %v: %s, %d management and %d other frames.", cli.Counted(r.Frames, "frame"), duration(r.Seconds), cli.Counted(len(r.Flows), "flow"), r.Management, r.Other)
	if slices.ContainsFunc(r.Flows, func(f Flow) bool { return f.Copies > 1 }) {
		out.Line("The capture shows a packet on several links; each is counted once.")
	}
	if r.TooShort > 0 {
		out.Line("Left out: %s that the capture cut inside the headers. Capture 128 bytes of each or more.", cli.Counted(r.TooShort, "frame"))
	}

	var rows []string
	for _, f := range r.Flows {
		rows = append(rows, fmt.Sprintf("%v\t%v\t%s\t%d\t%d\t%.3f\t%d\t%d\t%d\t%d\t%d\t%s",
			f.From, f.To, cmp.Or(f.Transport, "?"), f.Packets, f.Bytes, f.Gbps, f.Retransmissions, f.RNRWaits, f.ECNMarks, f.CNPs, f.Pauses, f.notes()))
	}
	table(out, "FROM\tTO\tTYPE\tPACKETS\tBYTES\tGBIT/S\tRESENT\tRNR\tECN\tCNPS\tPAUSES\tNOTES", rows)

	rows = nil
	for _, c := range r.Connections {
		service, outcome := c.ServiceID, "established"
		if c.Port != 0 {
			service = fmt.Sprint("port ", c.Port)
		}
		if !c.Established {
			outcome = "failed: " + c.Reason
		} else if c.DisconnectedBy != "" {
			outcome += ", then disconnected by the " + c.DisconnectedBy
		}
		rows = append(rows, fmt.Sprintf("%v\t%v\t%s\t%s", c.Client, c.Server, service, outcome))
	}
	table(out, "CLIENT\tSERVER\tSERVICE\tHANDSHAKE", rows)

	rows = nil
	for _, p := range r.Pauses {
		priority := "all"
		if p.Priority != nil {
			priority = fmt.Sprint(*p.Priority)
		}
		rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%d\t%d", p.From, priority, p.Pauses, p.Resumes, p.Quanta))
	}
	table(out, "PAUSED BY\tPRIORITY\tPAUSES\tRESUMES\tQUANTA", rows)
}

func (e End) String() string {
	qp := "?"
	if e.QPN != nil {
		qp = fmt.Sprintf("0x%06x", uint32(*e.QPN))
	}
	return cli.Safe(cmp.Or(e.Name, e.Address)) + " QP " + qp
}

func (f *Flow) notes() string {
	var notes []string
	if f.Unanswered {
		notes = append(notes, "no answer in the capture")
	}
	for _, kind := range slices.Sorted(maps.Keys(f.NAKs)) {
		notes = append(notes, fmt.Sprintf("%s: %s", cli.Counted(f.NAKs[kind], "NAK"), kind))
	}
	if f.RNRWaits > 0 {
		notes = append(notes, fmt.Sprintf("waited %v for receives", duration(f.RNRSeconds)))
	}
	if f.OutOfOrder > 0 {
		notes = append(notes, fmt.Sprintf("%d out of order", f.OutOfOrder))
	}
	if f.ReadBytes > 0 {
		notes = append(notes, fmt.Sprintf("%d bytes by READ", f.ReadBytes))
	}
	return strings.Join(notes, "; ")
}

func duration(seconds float64) time.Duration { return time.Duration(math.Round(seconds * 1e9)) }

func table(out *record.Printer, heading string, rows []string) {
	if len(rows) > 0 {
		out.Line("")
		out.Table(heading, rows)
	}
}
