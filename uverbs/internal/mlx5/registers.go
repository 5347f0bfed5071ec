package mlx5

import (
	"errors"
	"math"
	"slices"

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
	// none can open the device once that is gone.
	maxBlueFlame = 16
	// privateBlueFlame of those serve one queue pair each. The rest are shared under
	// a lock, which costs far less than the adapter's read of a WQE that it saves.
	privateBlueFlame = 8
)

// register is a doorbell register and the number by which the kernel knows its UAR.
type register struct {
	mlx.Register
	uar   uint32
	users int // queue pairs
}

// registers hands out doorbell registers. The context's lock guards it.
type registers struct {
	conn        *command.Conn
	size        int // of a BlueFlame register; zero without write combining
	uarsPerPage int
	pageSize    int // the system's, which is the length of each mapping

	uncached  register    // takes the doorbells of CQs, and of all QPs without write combining
	blueFlame []*register // the one that was given back last is at the end
	exhausted bool        // the kernel has refused a page
	mappings  []*host.Mapping
}

func (r *registers) open() error {
	mapping, uar, err := r.mapPage(mlx5abi.UARAllocTypeNC)
	if err == nil {
		r.pageSize = len(mapping.Bytes)
		r.uncached = register{Register: mlx.Register{Page: mapping.Bytes, Offset: firstRegister, Rung: mapping.Rung, Owner: mapping}, uar: uar}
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
func (reg *register) nameInCQ(request *mlx5abi.CreateCQ) (more func(*command.Call)) {
	if reg.uar > math.MaxUint16 {
		return func(call *command.Call) { call.In32(attrCreateCQUARIndex, reg.uar) }
	}
	request.Flags |= mlx5abi.CreateCQFlagsUARPageIndex
	request.UARPageIndex = uint16(reg.uar)
	return nil
}

// take returns a register of the caller's own if there is one, else the least used.
func (r *registers) take() *register {
	best := r.leastUsed()
	if best.users > 0 || best == &r.uncached {
		r.grow()
		best = r.leastUsed()
	}
	best.users++
	return best
}

func (r *registers) leastUsed() *register {
	best := &r.uncached
	for _, reg := range r.blueFlame {
		switch {
		case reg.Shared == nil && reg.users == 0:
			return reg
		case reg.Shared != nil && (best == &r.uncached || reg.users < best.users):
			best = reg
		}
	}
	return best
}

func (r *registers) grow() {
	if r.size == 0 || r.exhausted || len(r.blueFlame) >= maxBlueFlame {
		return
	}
	mapping, first, err := r.mapPage(mlx5abi.UARAllocTypeBF)
	if err != nil {
		r.exhausted = true // no write combining, or no page left: BlueFlame is only faster
		return
	}
	for uar := range r.uarsPerPage {
		for i := range registersPerUAR {
			reg := &register{uar: first + uint32(uar), Register: mlx.Register{
				Page: mapping.Bytes, Offset: uar*uarSize + firstRegister + i*r.size, BlueFlame: r.size / 2,
				Rung: mapping.Rung, Owner: mapping,
			}}
			if len(r.blueFlame) >= privateBlueFlame {
				reg.Shared = new(mlx.SharedRegister)
			}
			r.blueFlame = append(r.blueFlame, reg)
		}
	}
}

// give takes a register back, last in line, in case a post is racing with the Close.
func (r *registers) give(reg *register) {
	reg.users--
	if i := slices.Index(r.blueFlame, reg); i >= 0 {
		r.blueFlame = append(slices.Delete(r.blueFlame, i, i+1), reg)
	}
}

func (r *registers) close() (err error) {
	for _, m := range r.mappings {
		err = errors.Join(err, m.Release())
	}
	r.mappings, r.blueFlame = nil, nil
	return err
}
