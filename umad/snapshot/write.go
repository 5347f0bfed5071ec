package snapshot

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// Write saves s as one JSON document, with a line for each node.
func (s *Snapshot) Write(w io.Writer) error {
	if s.Local == nil && (s.Host == nil || len(s.Graph.Nodes) > 0) {
		return errors.New("the snapshot holds only a topology; save its Graph")
	}
	flaws := map[*topo.Port][]fileFlaw{}
	for _, f := range s.Flaws {
		flaws[f.Port] = append(flaws[f.Port], fileFlaw{f.Kind, f.GUID, f.Reason})
	}
	out, sum := bufio.NewWriter(w), crc32.NewIEEE()
	fmt.Fprintf(out, `{"format": %q, "version": %d, "taken": %q, "nodes": [`, formatName, formatVersion, s.Taken.UTC().Format(time.RFC3339Nano))
	separator := "\n"
	for _, n := range s.Graph.Nodes {
		line, err := s.encodeNode(n, flaws)
		if err != nil {
			return err
		}
		sum.Write(line)
		fmt.Fprintf(out, "%s%s", separator, line)
		separator = ",\n"
	}
	fmt.Fprint(out, "\n]")
	if s.Host != nil {
		line, err := json.Marshal(s.Host)
		if err != nil {
			return err
		}
		sum.Write(line)
		fmt.Fprintf(out, ", \"host\":\n%s\n", line)
	}
	fmt.Fprintf(out, ", \"crc32\": %d}\n", sum.Sum32())
	return out.Flush()
}

func (s *Snapshot) encodeNode(n *topo.Node, flaws map[*topo.Port][]fileFlaw) ([]byte, error) {
	held := s.Nodes[n]
	var ports []filePort
	for i := range n.Ports {
		at := &n.Ports[i]
		port := filePort{Port: at.Number, GUID: at.GUID, Local: at == s.Local, Flaws: flaws[at]}
		if at.Peer != nil {
			port.Link = &fileLink{at.Peer.Node.GUID, at.Peer.Number, at.Width, at.Speed}
		}
		if p := s.Ports[at]; p != nil {
			port.fill(p)
		}
		if port.PortInfo != nil || port.Link != nil || port.Local || port.Flaws != nil {
			ports = append(ports, port)
		}
	}
	return json.Marshal(struct {
		fileNode
		Ports []filePort `json:"ports"`
	}{fileNode{
		n.Type, n.GUID, n.Description, n.SystemGUID, n.VendorID, n.DeviceID, uint8(n.NumPorts()), n.EnhancedPort0,
		held.Firmware, held.Board, held.Forwarding, held.PathSLs,
	}, ports})
}

func (f *filePort) fill(p *Port) {
	f.PortInfo, f.Supported, f.Enabled, f.PKeys = encode(&p.Info), p.Supported, p.Enabled, p.PKeys
	f.Counters, f.Earlier, f.Tick, f.Behind = encodeReading(p.Counters), encodeReading(p.Earlier), p.Tick, p.Behind
	for _, in := range slices.Sorted(maps.Keys(p.SLtoVL)) {
		table := p.SLtoVL[in]
		f.SLtoVL = append(append(f.SLtoVL, byte(in)), encode(&table)...)
	}
	if p.Manager != nil {
		f.SMInfo, f.SAError = encode(p.Manager), p.SAError
	}
}

func encode(a mad.Attribute) []byte {
	b := make([]byte, a.Layout().Size)
	a.Encode(b)
	return b
}

func encodeReading(r *inspect.Reading) *fileReading {
	switch {
	case r == nil:
		return nil
	case r.Err != nil:
		return &fileReading{Error: r.Err.Error()}
	}
	f := &fileReading{At: r.At.UTC()}
	for c, value := range r.Values {
		f.Values = append(f.Values, value.N)
		if value.Kept {
			f.Kept |= 1 << c
		}
		if value.Saturated {
			f.Saturated |= 1 << c
		}
	}
	return f
}
