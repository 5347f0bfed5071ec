package mlx

// inlined returns f(). The compiler inlines only tiny functions, but a closure
// that is called once may be ten times their size. A short path written as one
// costs no call, and its caller's constant flags and single buffer fold away.
func inlined[T any](f func() T) T { return f() }
