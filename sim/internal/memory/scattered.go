package memory

import "github.com/doorbell-rdma/doorbell/uverbs/abi"

// Scattered is a [Region] made of pieces of others. It returns where an offset
// leads, and how many bytes follow it in that piece, which is zero if it leads nowhere.
type Scattered func(offset uint64, write bool) (piece Region, at, length uint64)

func (s Scattered) each(offset uint64, p []byte, write bool, access func(Region, uint64, []byte) error) error {
	for len(p) > 0 {
		piece, at, length := s(offset, write)
		length = min(length, uint64(len(p)))
		if length == 0 {
			return ErrFault
		}
		if err := access(piece, at, p[:length]); err != nil {
			return err
		}
		offset, p = offset+length, p[length:]
	}
	return nil
}

// Read implements [Region].
func (s Scattered) Read(offset uint64, p []byte) error { return s.each(offset, p, false, Region.Read) }

// Write implements [Region].
func (s Scattered) Write(offset uint64, p []byte) error { return s.each(offset, p, true, Region.Write) }

// Load32 implements [Region].
func (s Scattered) Load32(offset uint64) (v uint32, err error) {
	if piece, at, length := s(offset, false); length >= 4 {
		return piece.Load32(at)
	}
	err = s.Read(offset, abi.Bytes(&v))
	return v, err
}

// Store32 implements [Region].
func (s Scattered) Store32(offset uint64, v uint32) error {
	if piece, at, length := s(offset, true); length >= 4 {
		return piece.Store32(at, v)
	}
	return s.Write(offset, abi.Bytes(&v))
}

// Load64 implements [Region].
func (s Scattered) Load64(offset uint64) (v uint64, err error) {
	if piece, at, length := s(offset, false); length >= 8 {
		return piece.Load64(at)
	}
	err = s.Read(offset, abi.Bytes(&v))
	return v, err
}

// Store64 implements [Region].
func (s Scattered) Store64(offset uint64, v uint64) error {
	if piece, at, length := s(offset, true); length >= 8 {
		return piece.Store64(at, v)
	}
	return s.Write(offset, abi.Bytes(&v))
}

// Part returns the length bytes of a region that begin at start.
func Part(r Region, start, length uint64) Region {
	return Scattered(func(offset uint64, _ bool) (Region, uint64, uint64) {
		return r, start + offset, length - min(offset, length)
	})
}
