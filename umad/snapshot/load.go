package snapshot

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// headSize is how far into a file a snapshot may begin.
const headSize = 4096

// Load opens a snapshot's file, or else whatever [topo.Load] takes. A topology
// gives a snapshot that holds only its Graph, and whose Local is nil.
func Load(specOrFile string) (*Snapshot, []topo.Warning, error) {
	if g, err := topo.Generate(specOrFile); err == nil { // even if a file has that name
		return newSnapshot(g), nil, nil
	}
	file, err := os.Open(specOrFile)
	if err != nil {
		return fromTopology(topo.Load(specOrFile)) // for its better error
	}
	defer file.Close()
	text := bufio.NewReaderSize(withoutBOM(file), headSize) // the file may be a pipe
	head, err := text.Peek(headSize)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, nil, err
	case !bytes.Contains(head, []byte(`"format"`)) || !bytes.Contains(head, []byte(`"`+formatName+`"`)):
		return fromTopology(topo.Read(text, specOrFile))
	}
	s, err := Decode(text, specOrFile)
	return s, nil, err
}

func fromTopology(g *topo.Graph, warnings []topo.Warning, err error) (*Snapshot, []topo.Warning, error) {
	if err != nil {
		return nil, warnings, err
	}
	return newSnapshot(g), warnings, nil
}

func withoutBOM(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// withoutTitle skips the lines above the first that opens a JSON object.
func withoutTitle(r io.Reader) io.Reader {
	text := bufio.NewReaderSize(r, headSize)
	head, _ := text.Peek(headSize) // the next read meets the error again
	title := 0
	for line := range bytes.Lines(head) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")) {
			_, _ = text.Discard(title) // it is in the buffer
			break
		}
		title += len(line)
	}
	return text
}
