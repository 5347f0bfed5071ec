package capture

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Report is the summary of a capture.
type Report struct {
	Frames     int     `json:"frames"`
	Seconds    float64 `json:"seconds"`
	Management int     `json:"management_frames"`
	Other      int     `json:"other_frames"`     // of other protocols, or with an unknown opcode
	TooShort   int     `json:"too_short_frames"` // cut off inside their headers, and left out

	Flows       []Flow       `json:"flows"`
	Connections []Connection `json:"connections"`
	Pauses      []*Pauses    `json:"pauses"`
}

// End is one end of a flow or a connection.
type End struct {
	Address string  `json:"address"`
	Name    string  `json:"name,omitempty"`
	QPN     *ib.QPN `json:"qpn,omitempty"` // nil if the capture does not tell
}

// Flow is the requests of one QP to another, and what came back for them.
type Flow struct {
	From      End     `json:"from"`
	To        End     `json:"to"`
	Transport string  `json:"transport"`
	Start     float64 `json:"start_seconds"`
	Seconds   float64 `json:"seconds"`
	Frames    int     `json:"frames"`  // both ways, as the capture has them
	Copies    int     `json:"copies"`  // the frames that one packet leaves in the capture
	Packets   int     `json:"packets"` // requests, and responses to READs and atomics
	Bytes     int64   `json:"bytes"`   // sent, written and read, without retransmissions
	ReadBytes int64   `json:"read_bytes"`
	Gbps      float64 `json:"gbps"`

	Retransmissions int            `json:"retransmissions"`
	Unanswered      bool           `json:"unanswered"` // it sent again, and the capture has no reply at all
	OutOfOrder      int            `json:"out_of_order"`
	NAKs            map[string]int `json:"naks"`
	RNRWaits        int            `json:"rnr_waits"`
	RNRSeconds      float64        `json:"rnr_seconds"` // that those NAKs asked for
	ECNMarks        int            `json:"ecn_marks"`
	CNPs            int            `json:"cnps"`
	Pauses          int            `json:"pauses"` // of its priority, by any port, while it ran

	rnrTime time.Duration
}

// Connection is the outcome of a CM handshake.
type Connection struct {
	Client         End     `json:"client"`
	Server         End     `json:"server"`
	ServiceID      string  `json:"service_id"`
	Port           uint16  `json:"port,omitempty"`
	Start          float64 `json:"start_seconds"`
	Established    bool    `json:"established"`
	Reason         string  `json:"reason,omitempty"` // why it was not
	DisconnectedBy string  `json:"disconnected_by,omitempty"`
}

// Pauses is the pause frames that one Ethernet port sent for one priority.
type Pauses struct {
	From     string `json:"from"`
	Priority *int   `json:"priority,omitempty"` // absent for plain pause frames, which stop all traffic
	Pauses   int    `json:"pauses"`
	Resumes  int    `json:"resumes"`
	Quanta   int64  `json:"quanta"`
}

func (c *counter) finish() *Report {
	c.bursts.closeAll()
	for _, s := range c.streams {
		s.findOpposite() // others may have been paired since it last looked
	}
	for _, s := range c.streams {
		if s.opposite == nil && s.answered.frames > 0 {
			s.path.strayAnswers = true
		}
	}
	copies := map[*path]int{}
	c.Flows, c.Connections, c.Pauses = []Flow{}, []Connection{}, append([]*Pauses{}, c.Pauses...)
	for _, s := range c.streams {
		if copies[s.path] == 0 {
			n := copiesOf(slices.Concat(s.path.streams, s.path.back.streams))
			copies[s.path], copies[s.path.back] = n, n
		}
		c.addFlow(s, s.opposite, copies[s.path])
		if s.opposite == nil {
			c.addFlow(nil, s, copies[s.path])
		}
	}
	for _, h := range c.connections {
		conn := Connection{
			Client: c.end(h.from, h.clientQP, false), Server: c.end(h.to, h.serverQP, false), ServiceID: fmt.Sprintf("0x%016x", h.service),
			Port: h.port(), Start: h.start.Seconds(), DisconnectedBy: h.disconnectedBy,
		}
		conn.Established, conn.Reason = h.outcome()
		c.Connections = append(c.Connections, conn)
	}
	return new(c.Report) // a copy, so that the streams can go
}

// end takes QPN 0 for an unknown one, unless a packet has named it. An EFA has such a QP.
func (c *counter) end(a packet.Address, qpn ib.QPN, named bool) End {
	e := End{Address: fmt.Sprintf("LID %d", a.LID)}
	if qpn != 0 || named {
		e.QPN = &qpn
	}
	if !a.GID.IsZero() {
		e.Address, a.LID = a.GID.Addr().String(), 0
	}
	if c.name != nil {
		e.Name = c.name(a.LID, a.GID)
	}
	return e
}

var transportNames = map[packet.Opcode]string{packet.RC: "RC", packet.UC: "UC", packet.UD: "UD", packet.XRC: "XRC", packet.SRD: "SRD"}

// addFlow adds the flow of out's requests and back's responses, unless it is empty.
// One of the two may be nil.
func (c *counter) addFlow(out, back *stream, copies int) {
	if out == nil {
		out = &stream{streamID: streamID{route: back.reversed(), destQP: back.srcQP}}
	}
	if back == nil {
		back = &stream{streamID: streamID{destQP: out.srcQP}}
	}
	named := namesSender(out.transport) || namesSender(back.transport)
	f := Flow{
		From: c.end(out.from, back.destQP, named), To: c.end(out.to, out.destQP, named), Copies: copies, NAKs: map[string]int{},
		Frames: out.asked.frames + back.answered.frames, Bytes: out.asked.bytes + back.answered.bytes, ReadBytes: back.answered.bytes,
	}
	// A CNP goes to the QP that sends too fast. If that QP only answers READs, the reader's flow is the cause.
	onlyAnswers := func(s *stream) bool { return s.asked.frames == 0 && s.answered.bytes > 0 }
	for shape, n := range out.shapes {
		if shape.role == notifies && onlyAnswers(back) || shape.role != notifies && !shape.response {
			f.count(shape, n, out.reliable())
		}
	}
	for shape, n := range back.shapes {
		if shape.role == notifies && !onlyAnswers(out) || shape.response {
			f.count(shape, n, true)
		}
	}
	f.Unanswered = f.Retransmissions > 0 && back.answered.frames == 0 && !out.path.back.strayAnswers
	switch {
	case out.asked.frames > 0:
		f.Transport = transportNames[out.transport]
		f.setTimes(out.asked, back.answered)
	case back.answered.frames > 0:
		f.Transport = transportNames[back.transport]
		f.setTimes(back.answered, activity{})
	case f.CNPs == 0:
		return
	}
	c.Flows = append(c.Flows, f)
}

// count adds n bursts of one shape.
func (f *Flow) count(s shape, n int, reliable bool) {
	sent := 1
	if reliable || s.role == notifies {
		sent = s.sent(f.Copies)
	}
	f.ECNMarks += n * min(s.marked, sent)
	switch {
	case s.role == notifies:
		f.CNPs += n * sent
		f.Frames += n * s.frames
	case s.role != acknowledges:
		f.Packets += n * sent
		f.Retransmissions += n * (sent - 1)
	case s.syndrome.IsRNR():
		f.RNRWaits += n * sent
		f.rnrTime += time.Duration(n*sent) * s.syndrome.Wait()
		f.RNRSeconds = f.rnrTime.Seconds()
	case !s.syndrome.IsACK():
		f.NAKs[cmp.Or(s.syndrome.NAK(), s.syndrome.String())] += n * sent
	}
	switch s.role {
	case repeated:
		f.Retransmissions += n
	case late:
		f.OutOfOrder += n
	}
}

// setTimes works out what depends on when the flow ran: from its first request to its last packet.
func (f *Flow) setTimes(asked, answered activity) {
	end := asked.last.time
	if answered.frames > 0 {
		end = max(end, answered.last.time)
	}
	f.Start, f.Seconds = asked.first.time.Seconds(), max(0, end-asked.first.time).Seconds()
	f.Pauses = asked.last.pauses - asked.first.pauses
	if answered.frames > 0 && answered.priority == asked.priority {
		f.Pauses = max(f.Pauses, answered.last.pauses-asked.first.pauses)
	}
	if f.Seconds > 0 {
		f.Gbps = 8 * float64(f.Bytes) / f.Seconds / 1e9
	}
}
