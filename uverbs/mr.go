package uverbs

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// MR is a memory region: bytes that the adapter may read and write.
type MR struct {
	object
	pd         *PD
	handle     command.Handle
	bytes      []byte     // nil for a dma-buf
	extent     []struct{} // as long as the region, for its bounds
	iova       uint64
	access     Access
	lkey, rkey uint32
	pinner     runtime.Pinner
}

const allAccess = LocalWrite | RemoteWrite | RemoteRead | RemoteAtomic | BindWindows | RelaxedOrdering

// Register makes any []byte a memory region, and keeps it alive until Close.
// Its pages are locked in memory, and count against RLIMIT_MEMLOCK.
func (pd *PD) Register(bytes []byte, access Access) (*MR, error) {
	d, mr := pd.dev, &MR{pd: pd, bytes: bytes}
	return created(mr, d.create(fmt.Sprintf("register %d bytes", len(bytes)), &mr.object, kindMR, mr, func() error {
		if err := mr.describe(len(bytes), access, allAccess); err != nil {
			return err
		}
		var span uint64
		mr.iova, span = d.place(bytes)
		r, err := d.conn.RegisterMR(pd.handle, bytes, mr.iova, uint32(mr.access))
		if err != nil {
			return &provider.PinError{Bytes: int(span), Err: err}
		}
		mr.adopt(r)
		if !pd.dev.hooks.KeepsMemory {
			mr.pinner.Pin(&bytes[0])
		}
		return nil
	}, &pd.object))
}

// accessRights names the rights that some operation of the device needs.
func (d *Device) accessRights() string {
	names := "LocalWrite"
	for _, right := range []struct {
		name string
		op   Op
	}{{"RemoteRead", OpRead}, {"RemoteWrite", OpWrite}, {"RemoteAtomic", OpFetchAdd}, {"BindWindows", OpBind}} {
		if d.Can(RC, right.op) || d.Can(SRD, right.op) {
			names += ", " + right.name
		}
	}
	return names
}

// RegisterDMABuf makes length bytes of a dma-buf a memory region, from offset on.
// CUDA and ROCm hand out GPU memory as such a file descriptor, which may be closed
// afterwards. The region has no [MR.Bytes], takes no memory windows, and does not
// count against RLIMIT_MEMLOCK. A device that has no dma-buf support, such as
// soft-RoCE, gives an error that matches [errors.ErrUnsupported].
func (pd *PD) RegisterDMABuf(fd, offset, length int, access Access) (*MR, error) {
	d, mr := pd.dev, &MR{pd: pd}
	return created(mr, d.create(fmt.Sprintf("register %d bytes of a dma-buf", length), &mr.object, kindMR, mr, func() error {
		if err := mr.describe(length, access, allAccess&^BindWindows); err != nil {
			return err
		}
		if offset < 0 || fd < 0 || fd > math.MaxInt32 {
			return fmt.Errorf("%w: the offset is %d and the descriptor %d", syscall.EINVAL, offset, fd)
		}
		// As in place, the address keeps the alignment that lets the adapter use huge pages.
		const base = 1 << 56
		mr.iova = base + uint64(offset)
		r, err := d.conn.RegisterDMABuf(pd.handle, uint32(fd), uint64(offset), uint64(length), mr.iova, uint32(mr.access))
		switch {
		case err == nil:
			mr.adopt(r)
			if mr.access&LocalWrite != 0 {
				pd.noteDMABuf()
			}
		case errors.Is(err, syscall.EOPNOTSUPP), errors.Is(err, syscall.EPROTONOSUPPORT):
			return unsupportedError("the device or the kernel takes no dma-buf, or not with these rights")
		case errors.Is(err, syscall.EINVAL):
			return fmt.Errorf("%w (descriptor %d must be a dma-buf of at least %d bytes)", err, fd, uint64(offset)+uint64(length))
		}
		return err
	}, &pd.object))
}

// describe checks and notes what is asked of a new region.
func (mr *MR) describe(length int, access, allowed Access) error {
	if length <= 0 {
		return fmt.Errorf("%w: a region cannot be empty", syscall.EINVAL)
	}
	if unknown := access &^ allowed; unknown != 0 { // such as libibverbs' zero-based, which would move every address
		return fmt.Errorf("%w: access bits %#x are not supported", syscall.EINVAL, uint32(unknown))
	}
	if access&(RemoteWrite|RemoteAtomic) != 0 {
		access |= LocalWrite
	}
	mr.extent, mr.access = make([]struct{}, length), access
	return nil
}

// adopt notes the kernel's names for a new region.
func (mr *MR) adopt(r abi.RegMRResp) {
	mr.handle, mr.lkey, mr.rkey, mr.number = command.Handle(r.MRHandle), r.LKey, r.RKey, r.LKey
	mr.pd.mu.Lock()
	defer mr.pd.mu.Unlock()
	mr.pd.regions[mr.lkey] = mr
}

// place returns the address by which the adapter and peers will know the bytes,
// and the size of the pages that they touch. The address is made up, so that
// peers learn nothing of the heap and captures repeat. A large region keeps its
// own, whose alignment lets the adapter map it with huge pages.
func (d *Device) place(bytes []byte) (iova, span uint64) {
	const large, first = 32 << 20, 1 << 32
	page, address := uint64(d.host.PageSize()), abi.Address(bytes)
	span = (address%page + uint64(len(bytes)) + page - 1) &^ (page - 1)
	if len(bytes) >= large {
		return address, span
	}
	return first + d.nextIOVA.Add(2*large) - 2*large + address%page, span
}

// Bytes returns the region's memory, or nil for a dma-buf.
func (mr *MR) Bytes() []byte { return mr.bytes }

// Slice returns mr.Bytes()[from:to] for use in a work request. Like that
// expression, it panics if the range is outside the region.
func (mr *MR) Slice(from, to int) Buffer {
	length := len(mr.extent[from:to])
	return Buffer{Addr: mr.iova + uint64(from), Len: uint32(min(uint64(length), math.MaxUint32)), Key: mr.lkey}
}

// Remote returns what a peer needs to read or write the region.
func (mr *MR) Remote() Remote {
	return Remote{Addr: mr.iova, Len: uint64(len(mr.extent)), Key: mr.rkey}
}

// Close deregisters the region. It fails while a memory window is bound to it.
func (mr *MR) Close() error { return mr.close() }

func (mr *MR) shut() {}

func (mr *MR) destroy() error {
	err := mr.dev.conn.DestroyMR(mr.handle)
	if errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("%w; invalidate or close any memory window that is bound to it", err)
	}
	return err
}

func (mr *MR) release() error {
	mr.pinner.Unpin()
	mr.pd.mu.Lock()
	defer mr.pd.mu.Unlock()
	mr.pd.located.CompareAndSwap(mr, nil)
	if mr.pd.regions[mr.lkey] == mr { // a new region may have the key already
		delete(mr.pd.regions, mr.lkey)
	}
	return nil
}
