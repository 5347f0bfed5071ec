package logline

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/mlx"
)

const number = `[ =:(]*(0x[0-9a-f]{1,8}|\d{1,8})\b`

var (
	syndromeCode = regexp.MustCompile(`synd(?:rome?)?` + number)
	statusCodes  = compile(
		`status(?: number| code)?`+number,
		`status[ =:]*[a-z_ ]{1,48}\((0x[0-9a-f]{1,8}|\d{1,8})\b`, // a name that is not listed, then the number
		`with error`+number,
		`wc error`+number)
	// Lustre's kiblnd_tx_complete and kiblnd_rx_complete.
	lustreCodes = compile(`tx -> \S+@o2ib\d* cookie .* failed (\d+)\b`, `rx from \S+@o2ib\d* failed: (\d+)\b`)
	// libfabric's verbs provider passes the status on as prov_errno.
	providerCode  = regexp.MustCompile(`prov_errno` + number)
	otherProvider = regexp.MustCompile(`\b(efa|cxi|gni|opx|psm\d?|tcp|sockets|shm|ucx)\b`)
	nextNumber    = regexp.MustCompile(`^(?:or| error)? ?\((\d+)\b`)

	// Jobs, disks and chat servers have completions and a status too.
	workCompletion = regexp.MustCompile(`wr_?id|work (completion|request)|cq completion|for cqe 0x|cq with status|got completion|(\b|_)wc[ ._>-]*(status|error)`)
	rdmaWords      = regexp.MustCompile(`(\b|_)(qpn?|wqe|ibv?|verbs|hca\d*|roce)(\b|_)|rdma|mlx\d|infiniband`)
)

// otherStatuses mark the lines whose status is that of an event, a call or a firmware command.
var otherStatuses = []string{"rdma_cm_event", "create_cq", "destroy_cq", "resize_cq", "modify_cq", "notify_cq", "fw status"}

// speaksOfCompletion reports whether a number in the line can be taken for a completion's status.
func (l line) speaksOfCompletion() bool {
	return l.has("wr_id", "wrid", "work ", "completion", "wc", "cq") && workCompletion.MatchString(l.lower) ||
		l.has("completion", "cqe", "cq ") && !l.has(otherStatuses...) && rdmaWords.MatchString(l.lower)
}

func parseNumber(text string) (n uint64, isHex bool) {
	digits, isHex := strings.CutPrefix(strings.ToLower(text), "0x")
	base := 10
	if isHex {
		base = 16
	}
	n, _ = strconv.ParseUint(digits, base, 64) // the patterns let only digits through
	return n, isHex
}

func isStatus(n uint64) bool { return n > 0 && n <= uint64(mlx.GeneralError) }
func isSyndrome(n uint64) bool {
	return n <= 0xff && mlx.Syndrome(n).Status() != mlx.GeneralError
}

func (r *Report) set(status mlx.Status, m match) { r.Status, r.start, r.end = status, m.start, m.end }

func (r *Report) setSyndrome(n uint64, m match) {
	r.set(mlx.Syndrome(n).Status(), m)
	r.Syndrome = new(uint8(n))
}

func (r *Report) assume(format string, args ...any) {
	r.Assumed = append(r.Assumed, fmt.Sprintf(format, args...))
}

// readStatus takes the surest of the ways in which a line can give a status.
func (r *Report) readStatus(l line, hasVendor bool) bool {
	if (hasVendor || r.Vendor != nil) && r.readSyndrome(l) || r.readName(l, false) {
		return true
	}
	if m, ok := l.find(lustreCodes...); ok {
		n, _ := parseNumber(m.value)
		r.set(mlx.Status(n), m)
		return isStatus(n)
	}
	if hasVendor || l.has("rpcrdma: ", "svcrdma: ") && r.Vendor != nil || l.speaksOfCompletion() {
		if r.readName(l, true) || r.readSyndrome(l) || r.readNumber(l) {
			return true
		}
	}
	return r.readProviderCode(l)
}

// readName reads a status from its words. Common words count only beside their number.
func (r *Report) readName(l line, common bool) bool {
	name, start, ok := findName(l.lower, common)
	if !ok {
		return false
	}
	end := start + len(name.words)
	if common {
		next := nextNumber.FindStringSubmatch(l.lower[end:])
		if next == nil || next[1] != strconv.Itoa(int(name.status)) {
			return false
		}
	}
	r.set(name.status, match{start: start, end: end})
	return true
}

// readSyndrome reads the adapter's own code, which Linux's mlx5_handle_error_cqe maps to a status.
func (r *Report) readSyndrome(l line) bool {
	for _, m := range l.findAll(syndromeCode) {
		before := strings.TrimRight(l.lower[:m.start], " _")
		last := before[strings.LastIndexAny(before, " _(,:")+1:]
		if last == "vendor" || last == "vend" || last == "hw" || strings.HasSuffix(before, "vendor_err") || perftestVendor.MatchString(l.lower) {
			continue
		}
		n, isHex := parseNumber(m.value)
		asHex, _ := parseNumber("0x" + m.value)
		switch {
		case isHex || asHex == n:
		case isSyndrome(asHex) && isSyndrome(n):
			r.assume("that syndrome %s is in hex; in decimal it is %v", m.value, mlx.Syndrome(n).Status())
			n = asHex
		case isSyndrome(asHex):
			n = asHex
		}
		if isSyndrome(n) {
			r.setSyndrome(n, m)
			return true
		}
	}
	return false
}

// readNumber reads what the line calls a status. Some drivers give the adapter's
// syndrome that name, and from 0x10 to 0x15 the two mean different things.
func (r *Report) readNumber(l line) bool {
	m, ok := l.find(statusCodes...)
	if !ok || strings.HasSuffix(l.lower[:m.start], "exit ") {
		return false
	}
	n, isHex := parseNumber(m.value)
	if n != 0 && vendorBase(l) == 0 && otherDriver.MatchString(l.lower) {
		*r = Report{Event: foreignCode}
		return true
	}
	asStatus, asSyndrome := mlx.Status(n), mlx.Syndrome(n).Status()
	differ := isSyndrome(n) && asSyndrome != asStatus
	switch {
	case differ && isHex && !isStatus(n):
		r.setSyndrome(n, m)
		r.assume("that status %s is the adapter's syndrome, since no status has that number", m.value)
	case differ && isHex && l.has("cqe", "syndrom"):
		r.setSyndrome(n, m)
		r.assume("that status %s is the adapter's syndrome, since the line shows a raw CQE; as a verbs status it is number %d", m.value, n)
	case !isStatus(n):
		return false
	default:
		r.set(asStatus, m)
		if differ && (isHex || vendorBase(l) == 0) {
			r.assume("that %s is a verbs status; if the program prints the adapter's syndrome, it is %v (%d)", m.value, asSyndrome, uint8(asSyndrome))
		}
	}
	return true
}

func (r *Report) readProviderCode(l line) bool {
	m, ok := l.find(providerCode)
	if !ok || !l.has("cq", "completion") || otherProvider.MatchString(l.lower) {
		return false
	}
	n, _ := parseNumber(m.value)
	r.set(mlx.Status(n), m)
	if !l.has("verbs") {
		r.assume("that libfabric's provider is verbs; another provider's prov_errno means something else")
	}
	return isStatus(n)
}
