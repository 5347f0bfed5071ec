package mlx5

import (
	"errors"
	"math"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

const (
	uarSize         = 4096
	firstRegister   = 0x800
	registersPerUAR = 2
	// maxBlueFlame holds a context to the nine UAR pages that libmlx5 takes
	// (mlx5_get_qp_uar). All programs on a host draw from one small stock, and
	// none can open the device once that is gone. Later queue pairs share the
	// non-cached register.
	maxBlueFlame = 16
)

// register is a doorbell register and the number by which the kernel knows its UAR.
type register struct {
	mlx.Register
	uar uint32
}

// registers hands out doorbell registers. The context's lock guards it.
type registers struct {
	conn        *command.Conn
	size        int // of a BlueFlame register; zero without write combining
	uarsPerPage int
	pageSize    int // the system's, which is the length of each mapping

	shared   register // non-cached; also takes the doorbells of CQs
	free     []register
	made     int
	mappings []*host.Mapping
}

func (r *registers) open() error {
	mapping, uar, err := r.mapPage(mlx5abi.UARAllocTypeNC)
	if err == nil {
		r.pageSize = len(mapping.Bytes)
		r.shared = register{mlx.Register{Page: mapping.Bytes, Offset: firstRegister, Rung: mapping.Rung, Owner: mapping}, uar}
	}
	return err
}

func (r *registers) mapPage(kind uint64) (*host.Mapping, uint32, error) {
	var offset uint64
	var length, uar uint32
	handle, err := r.conn.Method(mlx5abi.ObjectUAR, mlx5abi.MethodUARObjAlloc).New(mlx5abi.AttrUARObjAllocHandle).
		In64(mlx5abi.AttrUARObjAllocType, kind).
		Out(mlx5abi.AttrUARObjAllocMmapOffset, abi.Bytes(&offset)).
		Out(mlx5abi.AttrUARObjAllocMmapLength, abi.Bytes(&length)).
		Out(mlx5abi.AttrUARObjAllocPageID, abi.Bytes(&uar)).Create()
	if err != nil {
		return nil, 0, err
	}
	mapping, err := r.conn.File.Mmap(offset, int(length), host.Writable)
	if err != nil {
		destroy := r.conn.Method(mlx5abi.ObjectUAR, mlx5abi.MethodUARObjDestroy).Object(mlx5abi.AttrUARObjDestroyHandle, handle)
		return nil, 0, errors.Join(err, destroy.Run())
	}
	r.mappings = append(r.mappings, mapping)
	return mapping, uar, nil
}

// attrCreateCQUARIndex is MLX5_IB_ATTR_CREATE_CQ_UAR_INDEX, which is newer than
// the headers that package mlx5abi is generated from.
const attrCreateCQUARIndex = 0x1002

// nameInCQ puts the register's UAR into the request for a CQ. The request has 16
// bits for it. A higher number goes into an attribute of its own, which a kernel
// that lacks it refuses.
func (reg register) nameInCQ(request *mlx5abi.CreateCQ) (more func(*command.Call)) {
	if reg.uar > math.MaxUint16 {
		return func(call *command.Call) { call.In32(attrCreateCQUARIndex, reg.uar) }
	}
	request.Flags |= mlx5abi.CreateCQFlagsUARPageIndex
	request.UARPageIndex = uint16(reg.uar)
	return nil
}

// take returns a BlueFlame register of the caller's own if there is one, else the shared one.
func (r *registers) take() register {
	if len(r.free) == 0 && r.size > 0 && r.made < maxBlueFlame {
		r.grow()
	}
	if len(r.free) == 0 {
		return r.shared
	}
	next := r.free[0]
	r.free = r.free[1:]
	return next
}

func (r *registers) grow() {
	mapping, first, err := r.mapPage(mlx5abi.UARAllocTypeBF)
	if err != nil {
		r.made = maxBlueFlame // no write combining, or no page left: BlueFlame is only faster
		return
	}
	for uar := range r.uarsPerPage {
		for i := range registersPerUAR {
			r.free = append(r.free, register{mlx.Register{
				Page: mapping.Bytes, Offset: uar*uarSize + firstRegister + i*r.size, BlueFlame: r.size / 2,
				Rung: mapping.Rung, Owner: mapping,
			}, first + uint32(uar)})
			r.made++
		}
	}
}

// give takes a register back, last in line, in case a post is racing with the Close.
func (r *registers) give(reg register) {
	if reg.BlueFlame > 0 {
		r.free = append(r.free, reg)
	}
}

func (r *registers) close() (err error) {
	for _, m := range r.mappings {
		err = errors.Join(err, m.Release())
	}
	r.mappings, r.free = nil, nil
	return err
}
