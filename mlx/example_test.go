package mlx_test

import (
	"fmt"
	"log"

	"github.com/doorbell-rdma/doorbell/mlx"
)

// The rings need only memory, so this shows the bytes of a SEND with no device.
// A program gets its queues from uverbs instead: qp.MLX().
func Example() {
	layout, err := mlx.Limits{SendWQE: 1024, SendBlocks: 64}.QP(mlx.RC, mlx.Capacity{Sends: 4, SendBuffers: 1})
	if err != nil {
		log.Fatal(err)
	}
	register := mlx.Register{Page: make([]byte, 4096), Offset: 0x800, BlueFlame: 256}
	cq := mlx.NewCQ(mlx.CQConfig{
		Memory: make([]byte, mlx.CQSize(4)), Record: new([mlx.RecordSize]byte), Register: register, Directory: new(mlx.Directory),
	})
	qp := mlx.NewQP(mlx.QPConfig{
		Layout: layout, Memory: make([]byte, layout.Size()), Record: new([mlx.RecordSize]byte),
		Register: register, Number: 0x48, SendCQ: cq, RecvCQ: cq,
	})

	if err := qp.Send.Send(1, 0, mlx.Buffer{Addr: 0x1000, Len: 64, Key: 0x1234}); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("control % x\ndata    % x\n", register.Page[0x800:0x810], register.Page[0x810:0x820])
	// Output:
	// control 00 00 00 0a 00 00 48 02 00 00 00 08 00 00 00 00
	// data    00 00 00 40 00 00 12 34 00 00 00 00 00 00 10 00
}
