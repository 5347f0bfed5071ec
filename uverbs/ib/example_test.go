package ib_test

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The types hold the codes that go on the wire, and convert what people use.
func Example() {
	fmt.Println(ib.GIDFromAddr(netip.MustParseAddr("192.0.2.1")))

	timeout := ib.TimeoutFor(50 * time.Millisecond)
	fmt.Println(uint8(timeout), timeout.Duration())

	_, err := ib.MTUOf(1500)
	fmt.Println(err)
	// Output:
	// ::ffff:192.0.2.1
	// 14 67.108864ms
	// MTU "1500" is none of 256, 512, 1024, 2048, 4096
}
