package abi_test

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func Example() {
	request := abi.RegMR{Length: 4096, AccessFlags: abi.AccessLocalWrite}
	wire := abi.Bytes(&request)
	fmt.Println(len(wire), abi.Decode[abi.RegMR](wire).Length)
	// Output: 40 4096
}
