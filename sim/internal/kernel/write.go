package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// writeCommand is a command of the older interface, which arrives by write(2)
// or wrapped in the INVOKE_WRITE method.
type writeCommand struct {
	run                       func(*command)
	requestSize, responseSize int // the least that the caller must supply
	driverData                bool
}

type noResponse struct{}

func plain[Request, Response any](run func(*command)) writeCommand {
	return writeCommand{run: run, requestSize: abi.Size[Request](), responseSize: abi.Size[Response]()}
}

func withDriverData[Request, Response any](run func(*command)) writeCommand {
	w := plain[Request, Response](run)
	w.driverData = true
	return w
}

// destroyByWrite serves the commands whose whole request is a handle.
func destroyByWrite(kind uint16) writeCommand {
	return plain[uint32, noResponse](func(c *command) {
		if o := find[object](c, kind, request[uint32](c)); !c.failed() {
			c.fail(c.file.destroy(o))
		}
	})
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
	abi.CmdDeallocPD:         destroyByWrite(abi.ObjectPD),
	abi.CmdDeregMR:           destroyByWrite(abi.ObjectMR),
	abi.CmdDeallocMW:         destroyByWrite(abi.ObjectMW),
	abi.CmdDestroyAH:         destroyByWrite(abi.ObjectAH),

	abi.CmdFlagExtended | abi.CmdQueryDevice: {
		run: queryDeviceExtended, requestSize: abi.Size[abi.ExQueryDevice](), responseSize: abi.Size[abi.QueryDeviceResp]() + 8,
	},
	abi.CmdFlagExtended | abi.CmdModifyQP: plain[abi.ModifyQP, abi.ExModifyQPResp](modifyQPExtended),
}

func (c *command) findWriteCommand(number uint64) writeCommand {
	c.require(number&^(abi.CmdFlagExtended|0xff) == 0, syscall.EINVAL)
	w, known := writeCommands[number]
	c.require(known, syscall.EOPNOTSUPP)
	if !writeOutlivesFirmware(number) {
		c.needFirmware()
	}
	return w
}

func (c *command) runWriteCommand(w writeCommand) {
	c.require(c.coreIn.length >= w.requestSize && c.coreOut.length >= w.responseSize, syscall.ENOSPC)
	if c.needContext(); !c.failed() {
		w.run(c)
	}
}

func invokeWrite(c *command) {
	w := c.findWriteCommand(input[uint64](c, abi.AttrWriteCmd))
	c.coreIn, c.coreOut = c.attr(abi.AttrCoreIn).buffer, c.attr(abi.AttrCoreOut).buffer
	c.runWriteCommand(w)
}

// Write runs one write command.
func (f *uverbsFile) Write(call Call, address memory.Address, length int) (int, error) {
	if err := f.refusal(); err != nil {
		return 0, err
	}
	c := &command{Call: call, file: f}
	whole, headerSize := buffer{address, length}, abi.Size[abi.CmdHdr]()
	c.require(call.Process == f.opener, syscall.EACCES)
	c.require(length >= headerSize, syscall.EINVAL)
	if c.failed() {
		return 0, c.err
	}
	header := read[abi.CmdHdr](c, whole)
	w := c.findWriteCommand(uint64(header.Command))
	if header.Command&abi.CmdFlagExtended != 0 {
		c.splitExtended(header, whole.from(headerSize))
	} else {
		c.require(int(header.InWords)*4 == length, syscall.EINVAL)
		c.split(w, whole.from(headerSize), int(header.OutWords)*4)
	}
	c.runWriteCommand(w)
	if err := c.finish(); err != nil {
		return 0, err
	}
	return length, nil
}

// split finds the buffers of a plain command. Its request starts with the
// response's address, and driver data follows each.
func (c *command) split(w writeCommand, body buffer, responseLength int) {
	c.coreIn = body
	if w.responseSize > 0 {
		c.coreOut = buffer{read[memory.Address](c, body), responseLength}
	}
	if w.driverData {
		c.driverIn, c.driverOut = c.coreIn.from(w.requestSize), c.coreOut.from(w.responseSize)
		c.coreIn.length -= c.driverIn.length
		c.coreOut.length -= c.driverOut.length
		if c.driverOut.length == 0 {
			c.driverOut.address = 0
		}
	}
}

// splitExtended finds the buffers of a command that has a second header.
func (c *command) splitExtended(header abi.CmdHdr, body buffer) {
	const word = 8
	size := abi.Size[abi.ExCmdHdr]()
	c.require(body.length >= size, syscall.EINVAL)
	extended := read[abi.ExCmdHdr](c, body)
	body = body.from(size)
	in, out := word*int(header.InWords), word*int(header.OutWords)
	response := buffer{memory.Address(extended.Response), out + word*int(extended.ProviderOutWords)}
	c.require(in+word*int(extended.ProviderInWords) == body.length && extended.CmdHdrReserved == 0, syscall.EINVAL)
	c.require((response.address == 0) == (response.length == 0), syscall.EINVAL)
	c.coreIn, c.driverIn = buffer{body.address, in}, body.from(in)
	c.coreOut, c.driverOut = buffer{response.address, out}, response.from(out)
}
