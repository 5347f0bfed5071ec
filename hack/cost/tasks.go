package main

import (
	"context"
	"os"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

const (
	page, batch, cqDepth = 4096, 16, 1023

	access = uverbs.LocalWrite | uverbs.RemoteWrite | uverbs.RemoteRead | uverbs.RemoteAtomic
)

// rig has both ends on one adapter, so the counts are those of both.
type rig struct {
	channel       *uverbs.Channel
	pd            *uverbs.PD
	cq            *uverbs.CQ
	mr            *uverbs.MR
	near, far, ud *uverbs.QP
}

func newRig() *rig {
	dev := must(uverbs.Open(uverbs.Local(), device))
	r := &rig{channel: must(dev.CreateChannel()), pd: must(dev.AllocPD())}
	memory := make([]byte, 4*page)
	r.mr = must(r.pd.Register(memory[-abi.Address(memory)%uint64(os.Getpagesize()):][:3*page], access))
	r.cq = must(dev.CreateCQ(uverbs.CQConfig{Depth: cqDepth, Channel: r.channel}))
	r.near, r.far = r.connect()
	r.ud = must(r.pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: r.cq}))
	return r
}

func (r *rig) connect() (near, far *uverbs.QP) {
	config := uverbs.QPConfig{SendCQ: r.cq}
	near, far = must(r.pd.CreateQP(config)), must(r.pd.CreateQP(config))
	check(near.Connect(far.Endpoint(), uverbs.ConnectConfig{}))
	check(far.Connect(near.Endpoint(), uverbs.ConnectConfig{}))
	return near, far
}

func (r *rig) destination() uverbs.Destination {
	return must(r.ud.Destination(r.ud.Endpoint(), uverbs.ConnectConfig{}))
}

// take polls n completions, after the posts whose results it is given.
func (r *rig) take(n int, posts ...error) {
	for _, err := range posts {
		check(err)
	}
	var done [1]uverbs.Completion
	for n > 0 {
		if must(r.cq.Poll(done[:])) > 0 {
			check(r.near.Explain(done[0]))
			n--
		}
	}
}

type task struct {
	name  string
	rings bool // a doorbell is bound to be counted
	run   func()
}

// tasks are in the order of hack/libmlx5/cost.c.
func (r *rig) tasks() []task {
	source, sink, remote, to := r.mr.Slice(0, page), r.mr.Slice(page, 2*page), r.mr.Remote().At(2*page), r.destination()
	short := make([]byte, 8)
	return []task{
		{"an RC connection, made and closed", false, func() {
			near, far := r.connect()
			r.take(0, near.Close(), far.Close())
		}},
		{"a UD destination, made and closed", false, func() { check(r.destination().AH.Close()) }},
		{"a region, registered and closed", false, func() { check(must(r.pd.Register(r.mr.Bytes(), access)).Close()) }},
		{"SEND of 8 bytes", true, func() { r.take(2, r.far.Recv(0, sink), r.near.SendInline(0, 0, short)) }},
		{"SEND of 4 KiB", true, func() { r.take(2, r.far.Recv(0, sink), r.near.Send(0, 0, source)) }},
		{"datagram of 1 KiB", true, func() { r.take(2, r.ud.Recv(0, sink), r.ud.SendTo(0, 0, to, r.mr.Slice(0, 1024))) }},
		{"WRITE of 4 KiB", true, func() { r.take(1, r.near.Write(0, 0, remote, source)) }},
		{"16 WRITEs of 8 bytes, as a batch", true, func() {
			w := uverbs.Work{Op: uverbs.OpWrite, Flags: uverbs.More | uverbs.Unsignaled, Remote: remote, Inline: [][]byte{short}}
			for range batch - 1 {
				check(r.near.Post(&w))
			}
			w.Flags = 0
			r.take(1, r.near.Post(&w))
		}},
		{"READ of 4 KiB", true, func() { r.take(1, r.near.Read(0, 0, remote, source)) }},
		{"fetch-and-add", true, func() {
			r.take(1, r.near.Post(&uverbs.Work{Op: uverbs.OpFetchAdd, Operand: 1, Remote: remote, Buffers: []uverbs.Buffer{r.mr.Slice(0, 8)}}))
		}},
		{"WRITE of 4 KiB, awaited by an event", true, func() {
			r.take(0, r.cq.Arm(false), r.near.Write(0, 0, remote, source))
			must(r.channel.Wait(context.Background()))
			r.take(1)
		}},
	}
}
