package provider

import (
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// NewTarget returns the receiving end of an XRC connection. It has no queues,
// and so is the same on every device.
func NewTarget(handle command.Handle, number ib.QPN) QP { return target{handle, number} }

type target struct {
	handle command.Handle
	number ib.QPN
}

func (t target) Handle() command.Handle         { return t.handle }
func (t target) Number() ib.QPN                 { return t.number }
func (target) Capacity() work.Capacity          { return work.Capacity{} }
func (target) Pending() Pending                 { return Pending{} }
func (target) Release() error                   { return nil }
func (target) Reset()                           {}
func (target) Ring() error                      { return nil }
func (target) Post(*Request) error              { return work.ErrInvalidWork }
func (target) Recv(uint64, []work.Buffer) error { return work.ErrInvalidWork }
