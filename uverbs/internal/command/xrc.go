package command

import (
	"cmp"
	"math"
	"os"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// OpenXRCD opens or creates the XRC domain of a file, or with nil a private one.
func (c *Conn) OpenXRCD(file *os.File) (Handle, error) {
	const noFile, create = math.MaxUint32, 0o100 // -1, and Linux's O_CREAT
	var r abi.OpenXRCDResp
	var err error
	open := func(fd uintptr) {
		r, err = invoke[abi.OpenXRCDResp](c, abi.CmdOpenXRCD, abi.OpenXRCD{FD: uint32(fd), Oflags: create}, Private{})
	}
	if file == nil {
		open(noFile)
		return Handle(r.XRCDHandle), err
	}
	raw, closed := file.SyscallConn()
	if closed == nil {
		closed = raw.Control(open)
	}
	return Handle(r.XRCDHandle), cmp.Or(closed, err)
}

// CloseXRCD lets go of an XRC domain.
func (c *Conn) CloseXRCD(h Handle) error {
	return c.Method(abi.ObjectXRCD, abi.MethodXRCDDestroy).Object(abi.AttrDestroyXRCDHandle, h).Run()
}

// OpenQP takes a handle of an XRC target that exists.
func (c *Conn) OpenQP(domain Handle, number ib.QPN, tag Tag) (Handle, error) {
	request := abi.OpenQP{UserHandle: uint64(tag), PDHandle: uint32(domain), QPN: uint32(number), QPType: abi.QPTXRCTgt}
	r, err := invoke[abi.CreateQPResp](c, abi.CmdOpenQP, request, Private{})
	return Handle(r.QPHandle), err
}
