package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// writeCommand is a command of the older interface, which arrives by write(2)
// or wrapped in the INVOKE_WRITE method.
type writeCommand struct {
	run                       func(*Command)
	requestSize, responseSize int // the least that the caller must supply
	driverData                bool
}

type noResponse struct{}

func plain[Request, Response any](run func(*Command)) writeCommand {
	return writeCommand{run: run, requestSize: abi.Size[Request](), responseSize: abi.Size[Response]()}
}

func withDriverData[Request, Response any](run func(*Command)) writeCommand {
	w := plain[Request, Response](run)
	w.driverData = true
	return w
}

// destroyByWrite serves the commands whose whole request is a handle.
func destroyByWrite(kind uint16) writeCommand {
	return plain[uint32, noResponse](func(c *Command) { c.destroy(c.find(kind, uint64(request[uint32](c)))) })
}

// writeCommands leaves out the older ways to make a context, CQ, QP or SRQ.
// libibverbs falls back to them only on kernels that lack the methods.
var writeCommands = map[uint64]writeCommand{
	abi.CmdQueryDevice:       plain[abi.QueryDevice, abi.QueryDeviceResp](queryDevice),
	abi.CmdQueryPort:         plain[abi.QueryPort, abi.QueryPortResp](queryPortByWrite),
	abi.CmdAllocPD:           withDriverData[abi.AllocPD, abi.AllocPDResp](allocPD),
	abi.CmdRegMR:             withDriverData[abi.RegMR, abi.RegMRResp](registerMR),
	abi.CmdReregMR:           withDriverData[abi.ReregMR, abi.ReregMRResp](reregisterMR),
	abi.CmdAllocMW:           withDriverData[abi.AllocMW, abi.AllocMWResp](allocMW),
	abi.CmdCreateAH:          withDriverData[abi.CreateAH, abi.CreateAHResp](createAH),
	abi.CmdCreateCompChannel: plain[abi.CreateCompChannel, abi.CreateCompChannelResp](createChannel),
	abi.CmdResizeCQ:          withDriverData[abi.ResizeCQ, abi.ResizeCQResp](resizeCQ),
	abi.CmdQueryQP:           plain[abi.QueryQP, abi.QueryQPResp](queryQP),
	abi.CmdModifyQP:          withDriverData[abi.ModifyQP, noResponse](modifyQP),
	abi.CmdAttachMcast:       plain[abi.AttachMcast, noResponse](attachGroup),
	abi.CmdDetachMcast:       plain[abi.DetachMcast, noResponse](detachGroup),
	abi.CmdModifySRQ:         withDriverData[abi.ModifySRQ, noResponse](modifySRQ),
	abi.CmdQuerySRQ:          plain[abi.QuerySRQ, abi.QuerySRQResp](querySRQ),
	abi.CmdOpenXRCD:          withDriverData[abi.OpenXRCD, abi.OpenXRCDResp](openXRCD),
	abi.CmdOpenQP:            withDriverData[abi.OpenQP, abi.CreateQPResp](openQP),
	abi.CmdCloseXRCD:         destroyByWrite(abi.ObjectXRCD),
	abi.CmdDeallocPD:         destroyByWrite(abi.ObjectPD),
	abi.CmdDeregMR:           destroyByWrite(abi.ObjectMR),
	abi.CmdDeallocMW:         destroyByWrite(abi.ObjectMW),
	abi.CmdDestroyAH:         destroyByWrite(abi.ObjectAH),

	abi.CmdFlagExtended | abi.CmdQueryDevice: {
		run: queryDeviceExtended, requestSize: abi.Size[abi.ExQueryDevice](), responseSize: abi.Size[abi.QueryDeviceResp]() + 8,
	},
	abi.CmdFlagExtended | abi.CmdModifyQP: plain[abi.ModifyQP, abi.ExModifyQPResp](modifyQPExtended),
}

func (c *Command) findWriteCommand(number uint64) writeCommand {
	c.Require(number&^(abi.CmdFlagExtended|0xff) == 0, syscall.EINVAL)
	w, known := writeCommands[number]
	c.Require(known, syscall.EOPNOTSUPP)
	if !writeOutlivesFirmware(number) {
		c.needFirmware()
	}
	return w
}

func (c *Command) runWriteCommand(w writeCommand) {
	c.Require(c.coreIn.Length >= w.requestSize && c.coreOut.Length >= w.responseSize, syscall.ENOSPC)
	c.needContext()
	if !c.Failed() {
		w.run(c)
	}
}

func invokeWrite(c *Command) {
	w := c.findWriteCommand(Input[uint64](c, abi.AttrWriteCmd))
	c.coreIn, c.coreOut = c.attr(abi.AttrCoreIn).buffer, c.attr(abi.AttrCoreOut).buffer
	c.runWriteCommand(w)
}

// Write runs one write command, with the checks of Linux's ib_uverbs_write.
func (f *uverbsFile) Write(call Call, address memory.Address, length int) (int, error) {
	if err := f.refusal(); err != nil {
		return 0, err
	}
	c := &Command{Call: call, file: f}
	whole, headerSize := Buffer{address, length}, abi.Size[abi.CmdHdr]()
	c.Require(call.Process == f.opener, syscall.EACCES)
	c.Require(length >= headerSize, syscall.EINVAL)
	if c.Failed() {
		return 0, c.err
	}
	header := Read[abi.CmdHdr](c, whole)
	w := c.findWriteCommand(uint64(header.Command))
	if header.Command&abi.CmdFlagExtended != 0 {
		c.splitExtended(header, whole.From(headerSize))
	} else {
		c.Require(int(header.InWords)*4 == length, syscall.EINVAL)
		c.split(w, whole.From(headerSize), int(header.OutWords)*4)
	}
	c.runWriteCommand(w)
	if err := c.finish(); err != nil {
		return 0, err
	}
	return length, nil
}

// split finds the buffers of a plain command. Its request starts with the
// response's address, and driver data follows each.
func (c *Command) split(w writeCommand, body Buffer, responseLength int) {
	c.coreIn = body
	if w.responseSize > 0 {
		c.coreOut = Buffer{Read[memory.Address](c, body), responseLength}
	}
	if w.driverData {
		c.DriverIn, c.DriverOut = c.coreIn.From(w.requestSize), c.coreOut.From(w.responseSize)
		c.coreIn.Length -= c.DriverIn.Length
		c.coreOut.Length -= c.DriverOut.Length
		if c.DriverOut.Length == 0 {
			c.DriverOut.Address = 0
		}
	}
}

// splitExtended finds the buffers of a command that has a second header.
func (c *Command) splitExtended(header abi.CmdHdr, body Buffer) {
	const word = 8
	size := abi.Size[abi.ExCmdHdr]()
	c.Require(body.Length >= size, syscall.EINVAL)
	extended := Read[abi.ExCmdHdr](c, body)
	body = body.From(size)
	in, out := word*int(header.InWords), word*int(header.OutWords)
	response := Buffer{memory.Address(extended.Response), out + word*int(extended.ProviderOutWords)}
	c.Require(in+word*int(extended.ProviderInWords) == body.Length && extended.CmdHdrReserved == 0, syscall.EINVAL)
	c.Require((response.Address == 0) == (response.Length == 0), syscall.EINVAL)
	c.coreIn, c.DriverIn = Buffer{body.Address, in}, body.From(in)
	c.coreOut, c.DriverOut = Buffer{response.Address, out}, response.From(out)
}
