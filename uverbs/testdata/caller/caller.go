// Package caller makes each call that must be compiled into its caller. TestDataPathIsInlined builds it.
package caller

import "github.com/doorbell-rdma/doorbell/uverbs"

func Send(qp *uverbs.QP, b uverbs.Buffer) error   { return qp.Send(1, 0, b) }
func SendInline(qp *uverbs.QP, data []byte) error { return qp.SendInline(1, 0, data) }
func SendTo(qp *uverbs.QP, to uverbs.Destination, b uverbs.Buffer) error {
	return qp.SendTo(1, 0, to, b)
}
func Write(qp *uverbs.QP, to uverbs.Remote, b uverbs.Buffer) error  { return qp.Write(1, 0, to, b) }
func Read(qp *uverbs.QP, from uverbs.Remote, b uverbs.Buffer) error { return qp.Read(1, 0, from, b) }
func Recv(qp *uverbs.QP, b uverbs.Buffer) error                     { return qp.Recv(1, b) }
func SharedRecv(srq *uverbs.SRQ, b uverbs.Buffer) error             { return srq.Recv(1, b) }
func Poll(cq *uverbs.CQ, out []uverbs.Completion) (int, error)      { return cq.Poll(out) }
func Slice(mr *uverbs.MR, from, to int) uverbs.Buffer               { return mr.Slice(from, to) }
func At(r uverbs.Remote, offset int) uverbs.Remote                  { return r.At(offset) }
