package mlx5ib

import (
	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/umad/trace"
)

var (
	eventKinds = map[hca.RingEventKind]mlx.EventKind{
		hca.SendWQERead: mlx.EventSendWQE, hca.RecvWQERead: mlx.EventRecvWQE, hca.SRQWQERead: mlx.EventSRQWQE, hca.CQEWritten: mlx.EventCQE,
	}
	transports = map[transport.Service]mlx.Transport{transport.RC: mlx.RC, transport.UC: mlx.UC, transport.UD: mlx.UD, transport.XRC: mlx.XRCSend}
)

// TraceRings has watch see each WQE and CQE as the adapter does, until stop is called.
func TraceRings(a *hca.Adapter, watch func(trace.Event)) (stop func()) {
	a.Watch = func(seen hca.RingEvent) {
		e := trace.Event{Kind: trace.WQE, Queue: mlx.Event{Kind: eventKinds[seen.Kind], Queue: seen.Queue, Index: seen.Index, Bytes: seen.Bytes}}
		switch seen.Kind {
		case hca.CQEWritten:
			e.Kind = trace.CQE
		case hca.SendWQERead:
			e.Queue.Transport = transports[seen.Service]
		}
		watch(e)
	}
	return func() { a.Watch = nil }
}

// TraceRings is the function [TraceRings], for those who know only the driver.
func (d driver) TraceRings(watch func(trace.Event)) (stop func()) {
	return TraceRings(d.Adapter, watch)
}

// TraceCommands has watch see each firmware command that a program sends by DEVX, until stop is called.
func (d driver) TraceCommands(watch func(trace.Event)) (stop func()) {
	d.devx.trace = func(text string) { watch(trace.Event{Kind: trace.Command, Call: trace.Call{Name: text}}) }
	return func() { d.devx.trace = nil }
}
