package mlx

import "testing"

// A struct that the compiler padded, or that crossed a block, would write past a ring's end.
func TestSegmentsHaveTheirSizes(t *testing.T) {
	for name, size := range map[string][2]uint32{
		"control": {sizeOf[controlSegment](), 16}, "data": {sizeOf[dataSegment](), 16}, "remote": {sizeOf[remoteSegment](), 16},
		"atomic": {sizeOf[atomicSegment](), 16}, "link": {sizeOf[linkSegment](), 16}, "UMR": {sizeOf[umrSegment](), 48},
		"key": {sizeOf[keyContext](), 64}, "memory list": {sizeOf[memoryList](), 64}, "AV": {sizeOf[addressVector](), avSize},
		"inline WQE": {sizeOf[inlineWQE](), blockSize}, "datagram WQE": {sizeOf[datagramWQE](), blockSize}, "SRQ WQE": {sizeOf[srqWQE](), shortStride},
	} {
		if got, want := size[0], size[1]; got != want {
			t.Errorf("%s has %d bytes, want %d", name, got, want)
		}
	}
}
