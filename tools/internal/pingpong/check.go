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

// pattern returns a message in which a block moved by any MTU differs.
func pattern(size int) []byte {
	message := make([]byte, size)
	for i := range message {
		message[i] = byte(uint32(i) * 0x9e3779b1 >> 24)
	}
	return zeroPageHeads(message)
}

func zeroPageHeads(message []byte) []byte {
	for i := 0; i < len(message); i += pageSize {
		message[i] = 0
	}
	return message
}

func fill(b []byte, with byte) []byte {
	for i := range b {
		b[i] = with
	}
	return b
}

// likeliest returns which of the messages that clients send is nearest to first.
func likeliest(first []byte) []byte {
	size := len(first)
	var best []byte
	fewest := size + 1
	for _, known := range [][]byte{
		pattern(size),
		fill(make([]byte, size), stockFill),
		zeroPageHeads(fill(make([]byte, size), stockFill)),
		make([]byte, size),
	} {
		if _, wrong := differences(first, known); wrong < fewest {
			best, fewest = known, wrong
		}
	}
	return best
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
