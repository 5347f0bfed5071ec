package pingpong

import (
	"bytes"
	"fmt"
)

// Every server, stock or ours, echoes what it receives. So a client with -c
// sends a pattern, and each end with -c expects every message to be the first
// one again.
const (
	stockFill = 0x7b // what the stock rc, uc and ud send; srq sends zeros
	poison    = 0xa5 // fills a receive buffer, so that a byte not written shows
	pageSize  = 4096 // a stock server with -c wants the first byte of each page zero
)

// writePattern writes a message in which a block moved by any MTU differs.
func writePattern(message []byte) {
	for i := range message {
		message[i] = byte(uint32(i) * 0x9e3779b1 >> 24)
	}
	zeroPageHeads(message)
}

func zeroPageHeads(message []byte) {
	for i := 0; i < len(message); i += pageSize {
		message[i] = 0
	}
}

func fill(b []byte, with byte) {
	for i := range b {
		b[i] = with
	}
}

// knownMessages each write one of the messages that clients send.
var knownMessages = []func([]byte){
	writePattern,
	func(b []byte) { fill(b, stockFill) },
	func(b []byte) { fill(b, stockFill); zeroPageHeads(b) },
	func(b []byte) { clear(b) },
}

// writeLikeliest writes to expected the known message that is nearest to first.
func writeLikeliest(expected, first []byte) {
	best, fewest := knownMessages[0], len(first)+1
	for _, write := range knownMessages {
		write(expected)
		_, wrong := differences(first, expected)
		if wrong == 0 {
			return
		}
		if wrong < fewest {
			best, fewest = write, wrong
		}
	}
	best(expected)
}

// differences returns where two messages of one size first differ, and in how many bytes.
func differences(got, want []byte) (first, count int) {
	for i := len(want) - 1; i >= 0; i-- {
		if got[i] != want[i] {
			first = i
			count++
		}
	}
	return first, count
}

func compare(got, want []byte) error {
	if bytes.Equal(got, want) {
		return nil
	}
	at, count := differences(got, want)
	return fmt.Errorf("invalid data in page %d: byte %d is %#02x, not %#02x; %d of %d bytes differ",
		at/pageSize, at, got[at], want[at], count, len(want))
}
