//go:build judge

package proptest_test

import "testing"

// The plain test takes the one of four cases that its seed picks.
func TestJudgeRingCountersWrapOnRoCEWithAnSRQ(t *testing.T) { wrapRings(t, "roce:2", true) }
