package firmware

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

var counterFields = map[transport.Counter]ifc.Field{
	transport.WritesReceived:              ifc.QueryQCounterOut.RxWriteRequests,
	transport.ReadsReceived:               ifc.QueryQCounterOut.RxReadRequests,
	transport.AtomicsReceived:             ifc.QueryQCounterOut.RxAtomicRequests,
	transport.OutOfBuffer:                 ifc.QueryQCounterOut.OutOfBuffer,
	transport.OutOfSequence:               ifc.QueryQCounterOut.OutOfSequence,
	transport.DuplicateRequests:           ifc.QueryQCounterOut.DuplicateRequest,
	transport.RNRNAKs:                     ifc.QueryQCounterOut.RnrNakRetryErr,
	transport.SequenceNAKs:                ifc.QueryQCounterOut.PacketSeqErr,
	transport.ImpliedNAKs:                 ifc.QueryQCounterOut.ImpliedNakSeqErr,
	transport.AckTimeouts:                 ifc.QueryQCounterOut.LocalAckTimeoutErr,
	transport.ResponderLengthErrors:       ifc.QueryQCounterOut.RespLocalLengthError,
	transport.ResponderAccessErrors:       ifc.QueryQCounterOut.RespRemoteAccessErrors,
	transport.ResponderErrors:             ifc.QueryQCounterOut.RespCqeError,
	transport.ResponderFlushes:            ifc.QueryQCounterOut.RespCqeFlushError,
	transport.RequesterInvalidRequests:    ifc.QueryQCounterOut.ReqRemoteInvalidRequest,
	transport.RequesterAccessErrors:       ifc.QueryQCounterOut.ReqRemoteAccessErrors,
	transport.RequesterRetriesExceeded:    ifc.QueryQCounterOut.ReqTransportRetriesExceeded,
	transport.RequesterRNRRetriesExceeded: ifc.QueryQCounterOut.ReqRnrRetriesExceeded,
	transport.RequesterErrors:             ifc.QueryQCounterOut.ReqCqeError,
	transport.RequesterFlushes:            ifc.QueryQCounterOut.ReqCqeFlushError,
}

// counterSet reads a port's counters from where they stood when it was allocated or cleared.
type counterSet struct {
	now   *transport.Counters
	start transport.Counters
}

// allocCounters gives out one set for each port, since the adapter does not count
// for each queue pair. Linux allocates them in the order of the ports.
func (f *Firmware) allocCounters(_, out ifc.Struct) error {
	for _, p := range f.adapter.Ports {
		if id := uint32(p.Number); f.counters[id] == nil {
			f.counters[id] = &counterSet{&p.Transport, p.Transport}
			out.Set(ifc.AllocQCounterOut.CounterSetId, uint64(id))
			return nil
		}
	}
	return refuse(ifc.CmdStatLimErr, "each port has one set")
}

func (f *Firmware) deallocCounters(in, _ ifc.Struct) error {
	_, err := find(f.counters, in, ifc.DeallocQCounterIn.CounterSetId)
	delete(f.counters, in.Number(ifc.DeallocQCounterIn.CounterSetId))
	return err
}

func (f *Firmware) queryCounters(in, out ifc.Struct) error {
	set, err := find(f.counters, in, ifc.QueryQCounterIn.CounterSetId)
	if err != nil {
		return err
	}
	for counter, field := range counterFields {
		out.Set(field, set.now[counter]-set.start[counter])
	}
	if in.Has(ifc.QueryQCounterIn.Clear) {
		set.start = *set.now
	}
	return nil
}
