package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func queryDevice(c *Command) {
	request[abi.QueryDevice](c)
	c.DriverIn, c.DriverOut = Buffer{}, Buffer{} // only the extended form has driver data
	respond(c, c.file.device.Ops.QueryDevice(c).Base)
}

func queryDeviceExtended(c *Command) {
	c.Require(request[abi.ExQueryDevice](c) == abi.ExQueryDevice{}, syscall.EINVAL)
	response := c.file.device.Ops.QueryDevice(c)
	response.ResponseLength = uint32(min(c.coreOut.Length, abi.Size[abi.ExQueryDeviceResp]()))
	respond(c, response)
}

func queryPort(c *Command) {
	c.needContext()
	if p := c.port(Input[uint64](c, abi.AttrQueryPortPortNum)); p != nil {
		Output(c, abi.AttrQueryPortResp, c.file.device.Ops.QueryPort(p))
	}
}

func queryPortByWrite(c *Command) {
	if p := c.port(uint64(request[abi.QueryPort](c).PortNum)); p != nil {
		respond(c, c.file.device.Ops.QueryPort(p).QueryPortResp)
	}
}
