package traffic

import (
	"io/fs"
	"os"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Simulated reports whether the simulator plays a device, as it does under "doorbell sim run".
func Simulated(h host.Host, device string) bool {
	board, _ := fs.ReadFile(h.Sysfs(), "class/infiniband/"+device+"/board_id")
	_, outsideSimRun := os.Stat("/dev/.doorbell") // an EFA has no board's name
	return strings.TrimSpace(string(board)) == "DOORBELL_SIM" || outsideSimRun == nil
}
