package mad_test

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

func Example() {
	table := mad.VLArbitrationTable{Entries: [32]mad.VLArbEntry{{VL: 0, Weight: 64}, {VL: 1, Weight: 192}}}
	m := mad.New(mad.ClassDirected, mad.Set, &table, mad.VLArbModifier(3, mad.VLArbLowBlock))
	m.SetRoute(mad.Route{1, 7})
	m.Answer(mad.StatusOK)

	var answer mad.VLArbitrationTable
	if err := answer.Decode(m.Data()); err != nil {
		panic(err)
	}
	fmt.Println(m)
	fmt.Print(mad.Format(&answer))
	// Output:
	// SubnGetResp(VLArbitrationTable) modifier 0x10003 route 0,1,7
	// Entries  0:64 1:192 0:0 (×30)
}
