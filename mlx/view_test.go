package mlx_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/mlx"
)

func unhexed(digits string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

func ExampleSendWQE() {
	wqe := mlx.SendWQE{Transport: mlx.RC, Bytes: unhexed(
		"00000208 12a4c703 00000008 00000000" +
			"61626364 65666768 41424344 00000000" +
			"00000801 0a0b0c10 00007f11 22334050")}
	fmt.Println(wqe)
	// Output: RDMA_WRITE, QPN 0x12a4c7, index 2, completion requested, remote 0x6162636465666768 rkey 0x41424344, 2049 bytes at 0x7f1122334050 lkey 0x0a0b0c10
}

func TestMalformedWQEKeepsItsGoodSegments(t *testing.T) {
	for digits, want := range map[string]string{
		"0000000a 00000102 00000000 00000000 80000040 00000000 00000000 00000000": "inline segment needs bytes 16 to 95",
		"00000011 00000102 00000000 00000000 00000000 00000000 00000000 00000000": "atomic segment",
		"0000000a 00000104 00000000 00000000":                                     "size of 64 bytes, and there are 16",
	} {
		segments, err := mlx.SendWQE{Bytes: unhexed(digits)}.Segments()
		if err == nil || !strings.Contains(err.Error(), want) || len(segments) == 0 {
			t.Errorf("%s: %d segments, %v; want %s", digits, len(segments), err, want)
		}
	}
}

func FuzzViews(f *testing.F) {
	for _, opcode := range []string{"0a", "0e", "11", "25"} {
		f.Add(unhexed("000000"+opcode+"00000108"+strings.Repeat("00", 120)), uint8(mlx.UD))
	}
	f.Fuzz(func(t *testing.T, b []byte, transport uint8) {
		check := func(segments []mlx.Segment, _ error) {
			for _, s := range segments {
				for _, field := range s.Fields {
					if field.Offset+field.Bits > 8*len(b) {
						t.Fatalf("%s.%s lies outside %d bytes", s.Name, field.Name, len(b))
					}
				}
			}
		}
		check(mlx.SendWQE{Bytes: b, Transport: mlx.Transport(transport)}.Segments())
		check(mlx.RecvWQE{Bytes: b, Shared: transport%2 == 0}.Segments())
		if len(b) >= len(mlx.CQE{}) {
			check((*mlx.CQE)(b).Segments(), nil)
		}
		for kind := range mlx.EventCQE + 1 {
			if text := (mlx.Event{Kind: kind, Bytes: b}).String(); text == "" || strings.Contains(text, "PANIC") {
				t.Fatalf("event %d reads %q", kind, text)
			}
		}
	})
}
