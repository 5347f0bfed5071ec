//go:build !race

package conformance_test

const longestSimulated = 1 << 31
