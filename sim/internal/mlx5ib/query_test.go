package mlx5ib

import "testing"

func TestPortReportsItsSecondCapabilityMask(t *testing.T) {
	const fromLinux = 0x1c30 // what the real mlx5_ib reads from the simulated card
	adapter := newRig(t).adapter
	if got := New(adapter).QueryPort(adapter.Ports[0].Port).Capabilities2; got != fromLinux {
		t.Errorf("got %#x, want %#x", got, fromLinux)
	}
}
