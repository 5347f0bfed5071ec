package bytesize

import "testing"

func TestParse(t *testing.T) {
	padded := " 4 KiB "
	for text, want := range map[string]int64{
		"0": 0, "512": 512, "0x2001": 0x2001, "0x1b": 0x1b, "4K": 4096, "4k": 4096, "4 KiB": 4096, padded: 4096, "4kb": 4096,
		"1M": 1 << 20, "1.5g": 3 << 29, "0.1K": 102, "2T": 2 << 40, "7B": 7,
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "K", "-1", "1e9", "1.5", "0x", "0x1K", "4P", "4 parsecs", "1025T", "99999999999999999999"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %d", text, got)
		}
	}
}
