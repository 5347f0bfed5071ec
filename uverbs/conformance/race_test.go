//go:build race

package conformance_test

// The race detector would take minutes over a gibibyte.
const longestSimulated = brief
