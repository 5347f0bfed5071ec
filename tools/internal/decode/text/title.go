package text

import (
	"regexp"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// title is what the text before a dump says of it.
type title struct {
	line     int
	kind     record.Kind
	ethernet bool // a WQE of an Ethernet driver
	receive  bool
	repeated bool // its bytes were in earlier dumps: libibmad's "mad data", or Wireshark's reassembly
}

// titleReach is how many lines a title may come before its dump.
const titleReach = 4

var (
	titleWords = regexp.MustCompile(`(?i)(?:\b|_)(cqes?|error cq|completion with error|wqes?|error [sr]q|mad data|mads?|smp|send buf|rcv buf)(?:\b|_dump)`)
	// The titles of the kernel's mlx5e driver, and of DPDK.
	ethernetTitle = regexp.MustCompile(`(?i)WQE DUMP: WQ size|MLX5 Error (SQ|WQE)`)
)

// mentions spares most lines of a log the regular expressions, which are slow.
func mentions(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func parseTitle(line int, text string) title {
	if strings.Contains(text, "Reassembled ") {
		return title{line: line, kind: record.Packet, repeated: true}
	}
	if !mentions(strings.ToLower(text), "cq", "wq", "completion", "error ", "mad", "smp", " buf") {
		return title{}
	}
	match := titleWords.FindStringSubmatch(text)
	if match == nil {
		return title{}
	}
	t := title{line: line, kind: record.MAD, ethernet: ethernetTitle.MatchString(text)}
	switch word := strings.ToLower(match[1]); {
	case strings.Contains(word, "cq") || strings.HasPrefix(word, "completion"):
		t.kind = record.CQE
	case strings.Contains(word, "q"):
		t.kind, t.receive = record.WQE, word == "error rq"
	default:
		t.repeated = word == "mad data"
	}
	return t
}
