package fabric

import "time"

// QuietFor implements [clock.Quiet]. It follows the packet to an adapter, as if no queue held it up.
// It stops where the packet's credits could let a stalled port send.
func (t *transit) QuietFor() (d time.Duration) {
	if t.looped || t.credits == 0 || t.from.stalled {
		return 0
	}
	const longestRoute = 8 // and a loop has no end
	for in, hops := t.to, 0; in.relays && hops < longestRoute; hops++ {
		table := in.Node.Switch.Linear
		if int(t.packet.DLID) >= len(table) {
			break
		}
		out := in.Node.Port(table[t.packet.DLID])
		if out == nil || out.Peer == nil || out.stalled {
			break
		}
		d += time.Duration(int64(t.size)*out.byteTime/femtosecondsPerNanosecond) + out.flight
		in = out.Peer
	}
	return d
}

// LeastLatency returns how long it takes at least until an end port's next packet arrives anywhere.
func (p *Port) LeastLatency() time.Duration { return min(p.flight, loopbackLatency) }
