package fwcmd_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/mlx/fwcmd"
)

func Example() {
	in := []byte{0x08, 0x01, 11: 0x4d, 15: 0}
	out := []byte{0x05, 15: 0}
	field := fwcmd.Input(in)[0]
	fmt.Println(fwcmd.Name(fwcmd.Opcode(in)), field.Name, field.Text, "->", fwcmd.Status(out[0]))
	// Output: DEALLOC_PD pd 0x4d -> bad resource
}

func TestInnerStructsAndWideFields(t *testing.T) {
	const path = 24 + 24 // of the context, in the command
	in := []byte{0x05, 0x03, path + 7: 9, path + 16: 0xfe, path + 31: 1, 271: 0}
	want := []fwcmd.Field{
		{"qpc.primary_address_path", "rlid", 8*path + 48, 16, "9"},
		{"qpc.primary_address_path", "rgid_rip", 8*path + 128, 128, "0xfe000000000000000000000000000001"},
	}
	if got := fwcmd.Input(in); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyGeneralCapabilitiesAreRead(t *testing.T) {
	out := []byte{16 + 19: 18, 63: 0}
	if got := fwcmd.Output([]byte{1, 7: 1}, out); len(got) != 1 || got[0].Name != "log_max_qp" || got[0].Text != "18" {
		t.Errorf("general: %+v", got)
	}
	if got := fwcmd.Output([]byte{1, 7: 3 << 1}, out); got != nil {
		t.Errorf("atomic: %+v", got)
	}
}

func TestFieldsLieInsideAnyCommand(t *testing.T) {
	for opcode := range 0xc00 {
		for _, size := range []int{0, 1, 9, 300} {
			b := append([]byte{byte(opcode >> 8), byte(opcode)}, bytes.Repeat([]byte{0xff}, size)...)[:size]
			for _, f := range append(fwcmd.Input(b), fwcmd.Output(b, b)...) {
				if f.Offset+f.Bits > 8*size {
					t.Fatalf("%s of %d bytes has %+v", fwcmd.Name(uint16(opcode)), size, f)
				}
			}
		}
	}
}
