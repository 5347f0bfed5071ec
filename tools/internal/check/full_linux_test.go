package check_test

import "testing"

func TestAFullDiskIsToldAfterAFailedCheck(t *testing.T) {
	runCheck(t, "--sim --fault kill-sm --capture /dev/full").Fails(1, "--capture: ", "no space")
	runCheck(t, "--sim --fault kill-sm --trace mad --trace-file /dev/full").Fails(1, "--trace-file: ", "no space")
}
