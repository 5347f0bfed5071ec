// Package duration checks the times in the configs of uverbs and cm.
package duration

import (
	"fmt"
	"syscall"
	"time"
)

// Check refuses one of libibverbs' codes in a field that takes a time.
// "Timeout: 14" compiles, and would make a connection that the first delay breaks.
func Check(field string, d time.Duration) error {
	if d > 0 && d < time.Microsecond {
		return fmt.Errorf("%w: %s is %v; it takes a time.Duration, not a code of libibverbs", syscall.EINVAL, field, d)
	}
	return nil
}
