package command

import (
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// GetContext makes the open file a device context, and returns its number of completion vectors.
func (c *Conn) GetContext(p Private) (vectors int, err error) {
	var n uint32
	var support uint64
	err = c.Method(abi.ObjectDevice, abi.MethodGetContext).
		Out(abi.AttrGetContextNumCompVectors, abi.Bytes(&n)).
		Out(abi.AttrGetContextCoreSupport, abi.Bytes(&support)).
		Private(p).Run()
	return int(n), err
}

// OpenEvents sets c.Events.
func (c *Conn) OpenEvents() error {
	fd, err := c.Method(abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc).New(abi.AttrAsyncEventAllocFDHandle).Create()
	if err == nil {
		c.Events, err = c.File.Adopt(host.FD(fd))
	}
	return err
}

// OpenChannel creates a completion channel.
func (c *Conn) OpenChannel() (host.File, error) {
	r, err := invoke[abi.CreateCompChannelResp](c, abi.CmdCreateCompChannel, abi.CreateCompChannel{}, Private{})
	if err != nil {
		return nil, err
	}
	return c.File.Adopt(host.FD(r.FD))
}

// QueryDevice asks for the device's attributes.
func (c *Conn) QueryDevice(p Private) (abi.ExQueryDeviceResp, error) {
	return invoke[abi.ExQueryDeviceResp](c, abi.CmdFlagExtended|abi.CmdQueryDevice, abi.ExQueryDevice{}, p)
}

// QueryPort asks for a port's attributes.
func (c *Conn) QueryPort(port ib.Port) (abi.QueryPortRespEx, error) {
	var r abi.QueryPortRespEx
	err := c.Method(abi.ObjectDevice, abi.MethodQueryPort).
		In64(abi.AttrQueryPortPortNum, uint64(port)).
		Out(abi.AttrQueryPortResp, abi.Bytes(&r)).Run()
	return r, err
}

// QueryGIDs returns the filled entries of all ports' GID tables, which have at most that many.
func (c *Conn) QueryGIDs(most int) ([]abi.GIDEntry, error) {
	size := abi.Size[abi.GIDEntry]()
	table := make([]byte, min(most, 0xffff/size)*size) // an attribute's length has 16 bits
	var filled uint64
	err := c.Method(abi.ObjectDevice, abi.MethodQueryGIDTable).
		In64(abi.AttrQueryGIDTableEntrySize, uint64(size)).
		In32(abi.AttrQueryGIDTableFlags, 0).
		Out(abi.AttrQueryGIDTableRespEntries, table).
		Out(abi.AttrQueryGIDTableRespNumEntries, abi.Bytes(&filled)).Run()
	if err != nil {
		return nil, err
	}
	entries := make([]abi.GIDEntry, min(filled, uint64(len(table)/size)))
	for i := range entries {
		entries[i] = abi.Decode[abi.GIDEntry](table[i*size:])
	}
	return entries, nil
}
