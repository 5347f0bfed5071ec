package abi

import "testing"

func TestErrnoNumbersAreLinuxs(t *testing.T) {
	for err, n := range linuxErrnos {
		if uint32(err) != n || Errno(n) != err || ErrnoNumber(err) != n {
			t.Errorf("%v is %d in the table and %d in Linux", err, n, uint32(err))
		}
	}
}
