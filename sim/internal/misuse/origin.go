package misuse

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
)

// Origin is the stack of the call that made an object, as [runtime.Callers]
// gives it. It is empty for an object of another process.
type Origin = []uintptr

// ProgramLine returns the file and line of the innermost caller that is not
// part of the library, or "" if there is none.
func ProgramLine(origin Origin) string {
	module := strings.TrimSuffix(reflect.TypeFor[Checks]().PkgPath(), "sim/internal/misuse")
	for frames, more := runtime.CallersFrames(origin), len(origin) > 0; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		name, ours := strings.CutPrefix(frame.Function, module)
		if !ours || strings.HasPrefix(name, "tools/") || strings.HasSuffix(frame.File, "_test.go") {
			return fmt.Sprintf("%s:%d", frame.File, frame.Line)
		}
	}
	return ""
}
