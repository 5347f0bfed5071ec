package uverbs

// inlined returns f(), and lets a post be compiled into its caller: see mlx's function of this name.
func inlined(f func() error) error { return f() }
