package host

import "context"

type watchKey struct{}

// Watch marks the context of a wait that only looks out for failures, and takes
// no completions. The simulator does not hold such a wait against the program.
func Watch(ctx context.Context) context.Context { return context.WithValue(ctx, watchKey{}, true) }

// IsWatch reports whether a context comes from [Watch].
func IsWatch(ctx context.Context) bool { return ctx.Value(watchKey{}) != nil }
