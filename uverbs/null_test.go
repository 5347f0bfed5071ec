package uverbs_test

import (
	"context"
	"encoding/binary"
	"io/fs"
	"sync"
	"syscall"
	"testing/fstest"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// nullHost has one mlx5 device that accepts every command and does nothing,
// with the limits of hack/libmlx5's. Its UAR pages are ordinary memory.
type nullHost struct{ host.Base }

func (nullHost) Devices() ([]host.Device, error) {
	return []host.Device{{Name: "null", Node: "null", Driver: abi.DriverMLX5, DriverABI: 1}}, nil
}

func (nullHost) Sysfs() fs.FS {
	return fstest.MapFS{"class/infiniband/null/ports/1/pkeys/0": {Data: []byte("0xffff\n")}}
}

func (nullHost) Open(string) (host.File, error) { return &nullFile{closed: make(chan struct{})}, nil }

type nullFile struct {
	host.BaseFile
	once   sync.Once
	closed chan struct{}
}

func (f *nullFile) Adopt(host.FD) (host.File, error) { return nullHost{}.Open("") }
func (f *nullFile) Read([]byte) (int, error)         { return 0, syscall.EAGAIN }

func (f *nullFile) Close() error {
	f.once.Do(func() { close(f.closed) })
	return nil
}

func (f *nullFile) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-f.closed:
		return fs.ErrClosed
	}
}

func (f *nullFile) Mmap(_ uint64, length int, _ host.Access) (*host.Mapping, error) {
	return &host.Mapping{Bytes: make([]byte, length), Release: func() error { return nil }}, nil
}

// nullCall is an ioctl, as a null device reads it.
type nullCall struct {
	method [2]uint16 // after its object
	attrs  map[uint16]abi.Attr
	lent   [][]byte
}

func parseCall(arg []byte, lent [][]byte) nullCall {
	header := abi.Decode[abi.IoctlHdr](arg)
	c := nullCall{[2]uint16{header.ObjectID, header.MethodID}, map[uint16]abi.Attr{}, lent}
	for rest := arg[abi.Size[abi.IoctlHdr]():]; len(rest) > 0; rest = rest[abi.Size[abi.Attr]():] {
		attr := abi.Decode[abi.Attr](rest)
		c.attrs[attr.AttrID] = attr
	}
	return c
}

// buffer returns the memory that an attribute points to.
func (c nullCall) buffer(id uint16) []byte { return c.at(c.attrs[id].Data) }

func (c nullCall) at(address uint64) []byte {
	for _, b := range c.lent {
		if abi.Address(b) == address {
			return b
		}
	}
	return nil
}

func (c nullCall) answer(id uint16, value []byte) { copy(c.buffer(id), value) }

func word(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func (f *nullFile) Ioctl(_ uint32, arg []byte, lent ...[]byte) error {
	switch c := parseCall(arg, lent); c.method {
	case [2]uint16{abi.ObjectDevice, abi.MethodGetContext}:
		c.answer(abi.AttrUHWOut, abi.Bytes(&mlx5abi.AllocUcontextResp{
			BFRegSize: 512, MaxSQDescSz: 1024, MaxRQDescSz: 512, MaxSendWqebb: 32768, MaxRecvWR: 32768, MaxSRQRecvWR: 32768, CQEVersion: 1,
		}))
	case [2]uint16{mlx5abi.ObjectUAR, mlx5abi.MethodUARObjAlloc}:
		c.answer(mlx5abi.AttrUARObjAllocMmapLength, word(4096))
	case [2]uint16{abi.ObjectDevice, abi.MethodQueryPort}:
		c.answer(abi.AttrQueryPortResp, abi.Bytes(&abi.QueryPortResp{
			State: uint8(ib.PortActive), ActiveMTU: uint8(ib.MTU4096), LID: 1, PKeyTblLen: 1, LinkLayer: uint8(ib.InfiniBand),
		}))
	case [2]uint16{abi.ObjectQP, abi.MethodQPCreate}:
		c.answer(abi.AttrCreateQPRespQPNum, word(0x12a4c7))
	case [2]uint16{abi.ObjectDevice, abi.MethodInvokeWrite}:
		if c.attrs[abi.AttrWriteCmd].Data == abi.CmdFlagExtended|abi.CmdQueryDevice {
			c.answer(abi.AttrCoreOut, abi.Bytes(&abi.QueryDeviceResp{
				PhysPortCnt: 1, MaxCQE: 1<<22 - 1, MaxQPWR: 32768, MaxSGE: 30, MaxSRQWR: 32767, MaxSRQSGE: 31, MaxQPRdAtom: 16, MaxQPInitRdAtom: 16,
			}))
		}
	}
	return nil
}
