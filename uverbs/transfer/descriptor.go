package transfer

import (
	"fmt"
	"strings"
)

// Descriptor names a buffer to its engine's peers. It marshals as one short line
// of text and holds no key, so only an admitted peer can use it. It is good
// until the buffer or its engine is closed.
type Descriptor struct {
	engine, buffer uint64
	size           int
}

const descriptorFormat = "engine=%x buffer=%d len=%d"

// Len returns the size of the buffer in bytes.
func (d Descriptor) Len() int { return d.size }

func (d Descriptor) String() string { return fmt.Sprintf(descriptorFormat, d.engine, d.buffer, d.size) }

// MarshalText returns the same as String.
func (d Descriptor) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (d *Descriptor) UnmarshalText(text []byte) error {
	var v Descriptor
	tidy := strings.ToLower(strings.Join(strings.Fields(string(text)), " "))
	if _, err := fmt.Sscanf(tidy+"\n", descriptorFormat+"\n", &v.engine, &v.buffer, &v.size); err != nil || v.size < 0 {
		return fmt.Errorf("transfer: %w", invalid("%.80q is not a descriptor such as \"engine=5f3a91c7 buffer=1 len=4096\"", text))
	}
	*d = v
	return nil
}
