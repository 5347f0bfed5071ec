package simtest

import "io"

// Stderr is where a test that hangs is diagnosed.
var Stderr *io.Writer = &stderr
