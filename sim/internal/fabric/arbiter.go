package fabric

import "github.com/doorbell-rdma/doorbell/uverbs/ib"

const (
	// ArbitrationCap is the length of each arbitration table.
	ArbitrationCap = 8

	unlimited     = 255
	highLimitUnit = 4096
)

// Weight is an arbitration entry: a VL, and how many 64-byte blocks it may
// send in its turn.
type Weight struct {
	VL     ib.VL
	Blocks uint8
}

// Table is a weighted round robin over VLs.
type Table struct {
	Entries [ArbitrationCap]Weight

	turn uint8
	used int16 // blocks sent in this turn
}

// Arbiter chooses which data VL sends next (IBA vol. 1, 7.6.9).
type Arbiter struct {
	High, Low Table
	// HighLimit is how many times 4096 bytes the high table may send before
	// the low one gets a packet in. 0 allows one packet, and 255 any number.
	HighLimit uint8

	highSent int32 // bytes since the low table's last chance
}

var defaultArbiter = func() (a Arbiter) {
	for vl := range a.Low.Entries {
		a.Low.Entries[vl] = Weight{ib.VL(vl), 64}
	}
	return a
}()

// Serves reports whether either table gives vl any weight.
func (a *Arbiter) Serves(vl ib.VL) bool {
	for i := range ArbitrationCap {
		for _, w := range [...]Weight{a.High.Entries[i], a.Low.Entries[i]} {
			if w.VL == vl && w.Blocks != 0 {
				return true
			}
		}
	}
	return false
}

// next takes the data packet that p sends next, if any can go.
func (a *Arbiter) next(p *Port, candidates uint16) *transit {
	if a.High.empty() { // as it usually is
		a.highSent = 0
		return a.Low.next(p, &candidates)
	}
	if a.HighLimit != unlimited && a.highSent > 0 && a.highSent >= int32(a.HighLimit)*highLimitUnit {
		a.highSent = 0
		if t := a.Low.next(p, &candidates); t != nil {
			return t
		}
	}
	if t := a.High.next(p, &candidates); t != nil {
		if a.HighLimit != unlimited {
			a.highSent += int32(t.size)
		}
		return t
	}
	a.highSent = 0
	return a.Low.next(p, &candidates)
}

func (t *Table) empty() bool {
	e := &t.Entries
	return e[0].Blocks|e[1].Blocks|e[2].Blocks|e[3].Blocks|e[4].Blocks|e[5].Blocks|e[6].Blocks|e[7].Blocks == 0
}

// next goes once round the table. A packet may start while any weight is left,
// and an entry that cannot send loses its turn. VLs found unable to send are
// struck from candidates.
func (t *Table) next(p *Port, candidates *uint16) *transit {
	turn, used := t.turn, t.used
	for i := 0; i <= ArbitrationCap && *candidates != 0; i++ {
		if w := t.Entries[turn]; used < int16(w.Blocks) && *candidates>>w.VL&1 != 0 {
			if packet := p.take(w.VL); packet != nil {
				t.turn, t.used = turn, used+int16(blocks(packet.size))
				return packet
			}
			*candidates &^= 1 << w.VL
		}
		turn, used = (turn+1)%ArbitrationCap, 0
	}
	return nil
}
