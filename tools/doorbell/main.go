// Command doorbell tests and inspects InfiniBand and RoCE fabrics, real or
// simulated. Run "doorbell help" for its commands.
package main

import (
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/commands"
)

func main() { cli.Main(commands.Root()) }
