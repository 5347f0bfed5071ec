package clock

import (
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// Virtual time stops for good if a goroutine of the bubble waits for a mutex
// whose holder waits for time to pass. Only a goroutine outside the bubble can
// notice, and the runtime tells it only through the text of a stack dump.

var (
	// A goroutine's dump starts like "goroutine 8 [select (durable), synctest bubble 1]:".
	goroutineHeader = regexp.MustCompile(`^goroutine [^\[]*\[(.*)(synctest bubble \d+)`)
	stackFrame      = regexp.MustCompile(`(?m)^(\S.*)\n\t(.*:\d+)`)
)

// callersBubble returns the name that stack dumps give the caller's bubble.
func callersBubble() string {
	if !InBubble() {
		return ""
	}
	var start [256]byte
	if header := goroutineHeader.FindSubmatch(start[:runtime.Stack(start[:], false)]); header != nil {
		return string(header[2])
	}
	return ""
}

// Observe runs look with the lock held. Unlike Lock, it also serves a goroutine
// outside the clock's bubble, so look must schedule and wake nothing.
func (c *Clock) Observe(look func()) {
	if c.virtual && !InBubble() {
		c.mu.Lock()
		defer c.mu.Unlock()
	} else {
		c.Lock()
		defer c.Unlock()
	}
	look()
}

// StoppedByMutexes returns the files and lines at which goroutines wait for a
// mutex, if nothing else keeps the clock's virtual time from passing. The
// caller must not hold the lock.
func (c *Clock) StoppedByMutexes() (lines []string) {
	if !c.virtual || InBubble() {
		return nil
	}
	for stack := range strings.SplitSeq(allStacks(), "\n\n") {
		switch header := goroutineHeader.FindStringSubmatch(stack); {
		case header == nil || header[2] != c.bubble || strings.Contains(header[1], "(durable)"):
		case strings.HasPrefix(header[1], "sync.Mutex.") || strings.HasPrefix(header[1], "sync.RWMutex."):
			lines = append(lines, lockingLine(stack))
		default:
			return nil // this goroutine may yet unlock the mutex
		}
	}
	slices.Sort(lines)
	return lines
}

func allStacks() string {
	for size := 1 << 18; ; size *= 4 {
		dump := make([]byte, size)
		if n := runtime.Stack(dump, true); n < size {
			return string(dump[:n])
		}
	}
}

// lockingLine returns where a stack calls into package sync.
func lockingLine(stack string) string {
	for _, frame := range stackFrame.FindAllStringSubmatch(stack, -1) {
		if pkg, _, _ := strings.Cut(frame[1], "."); pkg != "sync" && pkg != "internal/sync" && pkg != "runtime" {
			return frame[2]
		}
	}
	return ""
}
