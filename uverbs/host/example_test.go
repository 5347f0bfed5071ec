package host_test

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// oneDevice is a Host that lists a device and has nothing else.
type oneDevice struct{ host.Base }

func (oneDevice) Devices() ([]host.Device, error) {
	return []host.Device{{Name: "mlx5_0", Node: "/dev/infiniband/uverbs0"}}, nil
}

func ExampleBase() {
	var h host.Host = oneDevice{}
	devices, _ := h.Devices()
	_, err := h.Open(devices[0].Node)
	fmt.Println(devices[0].Name, err)
	// Output: mlx5_0 open /dev/infiniband/uverbs0: file does not exist
}
