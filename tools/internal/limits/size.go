package limits

import (
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// byteSize is a number of bytes, as a flag. Its units are binary.
type byteSize uint64

const unitLetters = "KMGT"

func (s *byteSize) Set(text string) error {
	size, ok := cli.ParseSize(text)
	if !ok {
		return errors.New("write a size like 65536, 64M or 1.5GiB")
	}
	if size < 1 || size > 1<<50 {
		return errors.New("the size must be between 1 byte and 1024 TiB")
	}
	*s = byteSize(size)
	return nil
}

func (s byteSize) String() string {
	n, unit := uint64(s), "bytes"
	for i := 0; i < len(unitLetters) && n > 0 && n%1024 == 0; i++ {
		n, unit = n/1024, unitLetters[i:i+1]+"iB"
	}
	return fmt.Sprintf("%d %s", n, unit)
}

func (byteSize) Type() string { return "SIZE" }
