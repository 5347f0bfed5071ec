package madfile

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Split gives a kernel the nodes of one port of a multi-plane adapter, as
// mlx5_ib's get_core_cap_flags divides them. The adapter gets umadN, with only
// QP 1. Its management device smi gets the next number, with only QP 0 and issm.
//
// A simulated port has one cable, and so one plane.
func Split(k *kernel.Kernel, index int, adapter, smi string, port *fabric.Port) {
	add(&Device{kernel: k, index: index, name: adapter, hasQP: [2]bool{1: true}}, port)
	add(&Device{kernel: k, index: index + 1, name: smi, parent: adapter, hasQP: [2]bool{0: true}}, port)
}

// describePlane adds a management device's port to sysfs. It shows what the
// adapter's port shows, but for two capabilities (mlx5_query_hca_port).
func (d *Device) describePlane(root *kernel.Dir) {
	port := d.port.End
	root.Dir(deviceClass).Dir(d.name).Lazily(func(dir *kernel.Dir) {
		mirror := func(folder string, names ...string) {
			to := dir
			if folder != "" {
				to = dir.Dir(folder)
			}
			for _, name := range names {
				to.Try(name, func() (string, error) {
					text, err := fs.ReadFile(root.FS(new(sync.Mutex)), path.Join(deviceClass, d.parent, folder, name)) // the fabric's lock is held
					return strings.TrimSuffix(string(text), "\n"), err
				})
			}
		}
		folder := fmt.Sprint("ports/", port.Number)
		mirror("", "node_type", "node_guid", "sys_image_guid", "node_desc", "fw_ver", "hw_rev", "hca_type", "board_id")
		mirror(folder, "lid", "lid_mask_count", "sm_lid", "sm_sl", "state", "phys_state", "rate", "link_layer")
		mirror(folder+"/gids", "0")
		for i := range port.PKeys {
			mirror(folder+"/pkeys", strconv.Itoa(i))
		}
		dir.Dir(folder).Show("cap_mask", func() string {
			return fmt.Sprintf("0x%08x", port.Capabilities&^uint32(mad.IsSMDisabled|mad.HasCM))
		})
	})
}
