//go:build judge

package check_test

import "testing"

func TestJudge500PlantedFabrics(t *testing.T) { plantFaults(t, 500) }
