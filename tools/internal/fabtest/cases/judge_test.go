//go:build judge

package cases_test

import "testing"

func TestJudgeNoWayToWaitAllocates(t *testing.T) { countAllocations(t, 1) }
