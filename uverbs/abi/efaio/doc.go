// Package efaio has what an EFA and its driver exchange without the kernel:
// descriptors, completions and doorbells, with their text form. The layouts are
// those of efa_io_defs.h and efa_io_regs_defs.h in rdma-core's providers/efa. All is
// little-endian. Any name may change in any release.
package efaio

import "encoding/binary"

var le = binary.LittleEndian

func bit[T uint8 | uint32](set bool, mask T) T {
	if set {
		return mask
	}
	return 0
}
