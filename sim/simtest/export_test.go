package simtest

import "io"

// Stderr is where a test that hangs is diagnosed.
var Stderr *io.Writer = &stderr

// TestTimeout stands for go test's -timeout.
var TestTimeout = &testTimeout
