// Package rxe drives soft-RoCE, whose rings the kernel owns and we map.
package rxe

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// Driver is the provider's entry in the registry.
var Driver = provider.Driver{ID: abi.DriverRXE, ABI: 2, Open: open}

// Context is a soft-RoCE device context.
type Context struct{ conn *command.Conn }

func open(conn *command.Conn) (provider.Context, int, error) {
	vectors, err := conn.GetContext(command.Private{})
	return &Context{conn}, vectors, err
}

// Offer is the same for every device.
func (*Context) Offer() provider.Offer {
	return provider.Offer{Services: []provider.Service{provider.RC, provider.UC, provider.UD}}
}

// Close has nothing to release.
func (*Context) Close() error { return nil }

var errOldKernel = fmt.Errorf("%w: datagrams on soft-RoCE need Linux 5.16", errors.ErrUnsupported)

// CreateAH creates an address handle. Its path holds the kernel's number for it.
func (c *Context) CreateAH(r provider.AHRequest) (provider.AH, error) {
	var out rxeabi.CreateAHResp
	handle, err := c.conn.CreateAH(r.PD, r.Attr, command.Private{Out: abi.Bytes(&out)})
	if err == nil && out.AHNum == 0 { // such a kernel wants the whole address in each WQE, as rdma-core's rxe_create_ah tells
		return provider.AH{}, errors.Join(errOldKernel, c.conn.DestroyAH(handle))
	}
	ah := provider.AH{Handle: &handle}
	binary.NativeEndian.PutUint32(ah.Path[:], out.AHNum)
	return ah, err
}
