package command

import "github.com/doorbell-rdma/doorbell/uverbs/abi"

// AllocPD creates a protection domain.
func (c *Conn) AllocPD() (Handle, error) {
	// mlx5 always writes its own number for the domain, which only DEVX needs.
	r, err := invoke[abi.AllocPDResp](c, abi.CmdAllocPD, abi.AllocPD{}, Private{Out: make([]byte, 8)})
	return Handle(r.PDHandle), err
}

// RegisterMR pins memory and gives it keys. The device will know its first byte as iova.
func (c *Conn) RegisterMR(pd Handle, memory []byte, iova uint64, access uint32) (abi.RegMRResp, error) {
	request := abi.RegMR{Start: abi.Address(memory), Length: uint64(len(memory)), HCAVA: iova, PDHandle: uint32(pd), AccessFlags: access}
	return invoke[abi.RegMRResp](c, abi.CmdRegMR, request, Private{Lent: [][]byte{memory}})
}

// RegisterDMABuf gives keys to a range of a dma-buf. The descriptor is plain data, and no file attribute.
func (c *Conn) RegisterDMABuf(pd Handle, fd uint32, offset, length, iova uint64, access uint32) (r abi.RegMRResp, err error) {
	handle, err := c.Method(abi.ObjectMR, abi.MethodRegDmabufMR).New(abi.AttrRegDmabufMRHandle).
		Object(abi.AttrRegDmabufMRPDHandle, pd).
		In64(abi.AttrRegDmabufMROffset, offset).In64(abi.AttrRegDmabufMRLength, length).In64(abi.AttrRegDmabufMRIOVA, iova).
		In32(abi.AttrRegDmabufMRFD, fd).In32(abi.AttrRegDmabufMRAccessFlags, access).
		Out(abi.AttrRegDmabufMRRespLKey, abi.Bytes(&r.LKey)).Out(abi.AttrRegDmabufMRRespRKey, abi.Bytes(&r.RKey)).Create()
	r.MRHandle = uint32(handle)
	return r, err
}

// AllocMW creates a memory window of type 2.
func (c *Conn) AllocMW(pd Handle) (abi.AllocMWResp, error) {
	return invoke[abi.AllocMWResp](c, abi.CmdAllocMW, abi.AllocMW{PDHandle: uint32(pd), MWType: abi.MWType2}, Private{})
}

// CreateAH creates an address handle.
func (c *Conn) CreateAH(pd Handle, attr abi.AHAttr, p Private) (Handle, error) {
	r, err := invoke[abi.CreateAHResp](c, abi.CmdCreateAH, abi.CreateAH{PDHandle: uint32(pd), Attr: attr}, p)
	return Handle(r.AHHandle), err
}

// DestroyPD frees a protection domain.
func (c *Conn) DestroyPD(h Handle) error {
	return c.Method(abi.ObjectPD, abi.MethodPDDestroy).Object(abi.AttrDestroyPDHandle, h).Run()
}

// DestroyMR frees a memory region.
func (c *Conn) DestroyMR(h Handle) error {
	return c.Method(abi.ObjectMR, abi.MethodMRDestroy).Object(abi.AttrDestroyMRHandle, h).Run()
}

// DestroyMW frees a memory window.
func (c *Conn) DestroyMW(h Handle) error {
	return c.Method(abi.ObjectMW, abi.MethodMWDestroy).Object(abi.AttrDestroyMWHandle, h).Run()
}

// DestroyAH frees an address handle.
func (c *Conn) DestroyAH(h Handle) error {
	return c.Method(abi.ObjectAH, abi.MethodAHDestroy).Object(abi.AttrDestroyAHHandle, h).Run()
}
