package smconf_test

import (
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func Example() {
	config, warnings, err := smconf.Read(strings.NewReader(`qos TRUE
max_op_vls 2
qos_vlarb_low 0:64,1:300`), "opensm.conf")
	if err != nil {
		panic(err)
	}
	fmt.Println(warnings[0])

	port := mad.PortInfo{OperationalVLs: config.MaxOpVLs, VLArbLowCap: 4}
	tables := config.Tables(ib.CA, 1, &port)
	fmt.Println(tables.Low, "SL 3 takes VL", tables.SLToVL.VLs[3])
	// Output:
	// opensm.conf:3: qos_vlarb_low: weight 300 is not from 0 to 255, and becomes 44
	// [0:64 1:44 0:0 0:0] SL 3 takes VL 1
}
