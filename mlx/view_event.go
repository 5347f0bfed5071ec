package mlx

import "fmt"

// String describes the event in one line, with its bytes decoded.
func (e Event) String() string {
	switch {
	case e.Kind == EventSendWQE:
		return fmt.Sprint("send WQE: ", SendWQE{e.Bytes, e.Transport})
	case e.Kind == EventRecvWQE:
		return fmt.Sprintf("receive WQE: QPN 0x%06x, index %d, %v", e.Queue, e.Index, RecvWQE{Bytes: e.Bytes})
	case e.Kind == EventSRQWQE:
		return fmt.Sprintf("receive WQE: SRQ 0x%06x, index %d, %v", e.Queue, e.Index, RecvWQE{e.Bytes, true})
	case e.Kind == EventDoorbell && len(e.Bytes) > doorbellSize:
		return fmt.Sprintf("doorbell: QPN 0x%06x, record %d, BlueFlame copy of %d bytes", e.Queue, e.Index, len(e.Bytes))
	case e.Kind == EventDoorbell:
		return fmt.Sprintf("doorbell: QPN 0x%06x, record %d, register %x", e.Queue, e.Index, e.Bytes)
	case e.Kind == EventArm && len(e.Bytes) == doorbellSize:
		wanted := "any completion"
		if e.Bytes[0]&1 != 0 {
			wanted = "a solicited completion"
		}
		return fmt.Sprintf("doorbell: CQ 0x%06x armed for %s from index %d", e.Queue, wanted, be.Uint32(e.Bytes)&mask24)
	case e.Kind == EventCQE && len(e.Bytes) == len(CQE{}):
		return fmt.Sprintf("CQE: %v (CQ 0x%06x, index %d)", (*CQE)(e.Bytes), e.Queue, e.Index)
	}
	return fmt.Sprintf("event %d: queue 0x%06x, %x", e.Kind, e.Queue, e.Bytes)
}
