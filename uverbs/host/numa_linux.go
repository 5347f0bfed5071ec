package host

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// NodeOf samples some pages with move_pages(2), which moves nothing if given no nodes.
func (local) NodeOf(memory []byte) (node int, known bool) {
	if len(memory) == 0 {
		return 0, false
	}
	// An odd count, so that the samples do not all fall on one node of an interleaved range.
	const samples = 15
	var pages [samples]uintptr
	var nodes [samples]int32
	var pinner runtime.Pinner
	pinner.Pin(&memory[0])
	defer pinner.Unpin()
	for i := range pages {
		pages[i] = uintptr(abi.Address(memory[len(memory)/samples*i:]))
	}
	_, _, errno := unix.Syscall6(unix.SYS_MOVE_PAGES, 0, samples, uintptr(unsafe.Pointer(&pages)), 0, uintptr(unsafe.Pointer(&nodes)), 0)
	for _, each := range nodes {
		if errno != 0 || each < 0 || each != nodes[0] {
			return 0, false
		}
	}
	return int(nodes[0]), true
}
