//go:build !race && !judge && !vm

package onethread

import (
	"runtime"
	"runtime/debug"
)

func init() {
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(400)
}
