package text

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logline"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// title is what the text before a dump says of it.
type title struct {
	line     int
	kind     record.Kind
	ethernet bool // a WQE of an Ethernet driver
	shared   bool // a receive of an SRQ
	receive  bool
	efa      bool
	qpn      uint32 // of an EFA's WQE, which does not hold it
	repeated bool   // its bytes were in earlier dumps, as those of Wireshark's reassembly are
	dataOnly bool   // libibmad's "mad data", which has no header
	oneError bool   // libmlx5's, which is always one error CQE
	host     string
	time     time.Time
}

// titleReach is how many lines a title may come before its dump.
const titleReach = 4

var (
	titleWords = regexp.MustCompile(`(?i)(?:\b|_)(cqes?|error cq|completion with error|wqes?|error [sr]q|mad data|mads?|smp|send buf|rcv buf)(?:\b|_dump)`)
	// An EFA is named by its driver or, by udev, for its PCI address.
	efaName  = regexp.MustCompile(`\b(EFA|efa_\d+|rdmap\d+s\d+\w*)\b`)
	titleQPN = regexp.MustCompile(`QPN (0x[0-9a-f]{1,6})\b`)
	// The titles of the kernel's mlx5e driver, and of DPDK.
	ethernetTitle = regexp.MustCompile(`(?i)WQE DUMP: WQ size|MLX5 Error (SQ|WQE)`)
)

// titleCues spare most lines of a log the regular expressions, which are slow. Every title holds one.
var titleCues = []string{"cqe", "wqe", "completion with", "error cq", "error sq", "error rq", "mad", "smp", "send buf", "rcv buf"}

func parseTitle(line int, text string) title {
	if strings.Contains(text, "Reassembled ") {
		return title{line: line, kind: record.Packet, repeated: true}
	}
	lower := strings.ToLower(text)
	if !slices.ContainsFunc(titleCues, func(cue string) bool { return strings.Contains(lower, cue) }) {
		return title{}
	}
	match := titleWords.FindStringSubmatch(text)
	if match == nil {
		return title{}
	}
	t := title{line: line, kind: record.MAD, host: logline.Host(text), time: logfile.Time(text)}
	t.ethernet, t.efa = ethernetTitle.MatchString(text), efaName.MatchString(text) && !strings.Contains(lower, "mlx")
	if qpn := titleQPN.FindStringSubmatch(text); qpn != nil && t.efa {
		number, _ := strconv.ParseUint(qpn[1], 0, 24) // the pattern admits no other
		t.qpn = uint32(number)
	}
	switch word := strings.ToLower(match[1]); {
	case strings.Contains(word, "cq") || strings.HasPrefix(word, "completion"):
		t.kind, t.oneError = record.CQE, strings.HasPrefix(word, "completion")
	case strings.Contains(word, "q"):
		t.kind, t.receive = record.WQE, word == "error rq" || strings.Contains(lower, "receive wqe:")
		t.shared = strings.Contains(lower, "shared receive wqe:")
	default:
		t.dataOnly = word == "mad data"
	}
	return t
}
