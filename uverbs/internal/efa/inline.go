package efa

// The compiler inlines a closure that is called once at ten times the size of a
// function, which saves the short paths their calls. It will not inline a function
// into itself, so there are separate ones for a path and for a step within it.

func inlined[T any](path func() T) T { return path() }

func inlinedPath(path func()) { path() }

func inlinedStep(step func()) { step() }
