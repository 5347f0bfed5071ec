// Package logfile takes a log apart: into lines (lines.go), of which few need a
// close look (sieve.go), and each line into its source (source.go), its time
// (time.go) and its message.
package logfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxLine is the length above which a line is skipped.
	MaxLine = 1 << 20
	// maxSkipped is the length above which the input is no text.
	maxSkipped = 256 << 20
	// readSize fits a processor's cache.
	readSize = 64 << 10
)

// Handler receives the lines of a log, which count from 1. An error stops the reading.
type Handler interface {
	// Line must not keep text.
	Line(number int, text []byte) error
	// Skipped takes the place of a line that is longer than MaxLine.
	Skipped(number int)
}

// Read passes each line of a text to h. A line ends with LF, CR or both.
func Read(text io.Reader, h Handler) error {
	text = transform.NewReader(text, unicode.BOMOverride(transform.Nop))
	s := splitter{Handler: h, number: 1}
	buffer := make([]byte, readSize)
	for {
		n, readErr := text.Read(buffer)
		if err := s.split(buffer[:n]); err != nil {
			return err
		}
		if readErr == nil {
			continue
		}
		if s.length > 0 {
			if err := s.end(nil); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		return readErr
	}
}

type splitter struct {
	Handler
	number  int
	begun   []byte // the part of this line that earlier reads gave
	length  int    // of that part, even if it was too long to keep
	afterCR bool
}

func (s *splitter) split(data []byte) error {
	// Each search goes on from its last result, so no byte is searched twice.
	nextLF, nextCR := -1, -1
	for at := 0; at < len(data); {
		if nextLF < at {
			nextLF = indexFrom(data, at, '\n')
		}
		if nextCR < at {
			nextCR = indexFrom(data, at, '\r')
		}
		end, afterCR := min(nextLF, nextCR), s.afterCR
		s.afterCR = nextCR < nextLF
		if end == len(data) {
			return s.keep(data[at:])
		}
		if !afterCR || nextLF != at {
			if err := s.end(data[at:end]); err != nil {
				return err
			}
		}
		at = end + 1
	}
	return nil
}

// indexFrom returns the place of the next b, or else the end of data.
func indexFrom(data []byte, at int, b byte) int {
	if i := bytes.IndexByte(data[at:], b); i >= 0 {
		return at + i
	}
	return len(data)
}

func (s *splitter) keep(part []byte) error {
	s.length += len(part)
	if s.length > maxSkipped {
		return fmt.Errorf("line %d: longer than 256 MiB, so this is no log", s.number)
	}
	if s.length <= MaxLine {
		s.begun = append(s.begun, part...)
	}
	return nil
}

// end ends a line with its last part.
func (s *splitter) end(line []byte) error {
	if s.length > 0 {
		if err := s.keep(line); err != nil {
			return err
		}
		line = s.begun
	}
	number, tooLong := s.number, s.length > MaxLine
	s.number, s.begun, s.length = number+1, s.begun[:0], 0
	if tooLong {
		s.Skipped(number)
		return nil
	}
	return s.Line(number, line)
}
