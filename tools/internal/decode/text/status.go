package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// How libraries and tools word a failed completion in their logs.
const (
	logNumber = `[\s=:]*(0x[0-9a-f]+|\d+)\b`
	logVendor = `\b(?:vend(?:or)?(?:[ _]?(?:err(?:or)?(?:_synd)?|synd(?:rome)?|code))?|syndrom)` // perftest's "syndrom" is the vendor's
)

var (
	vendorPattern   = regexp.MustCompile(logVendor + logNumber)
	syndromePattern = regexp.MustCompile(`\bsynd(?:rome)?` + logNumber)
	statusPattern   = regexp.MustCompile(`\b(?:status|with error|wc error)(?:[\s=:]*[a-z_ ]+\(|[\s=:]*)(0x[0-9a-f]+|\d+)\b`)
	// A status alone could be anything's, unless the line speaks of a completion.
	completionPattern = regexp.MustCompile(`failed status|completion|\bwc\b|\bcqe\b|wr_id`)
)

func findNumber(pattern *regexp.Regexp, text string) (n uint32, ok bool) {
	match := pattern.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	digits, isHex := strings.CutPrefix(match[1], "0x")
	base := 10
	if isHex {
		base = 16
	}
	wide, err := strconv.ParseUint(digits, base, 32)
	return uint32(wide), err == nil
}

// parseStatus reads a log line that reports a failed completion, or returns nil.
func parseStatus(line int, text string) *record.Record {
	text = strings.ToLower(text)
	if !mentions(text, "vend", "syndrom", "failed status", "completion", "wc", "cqe", "wr_id") {
		return nil
	}
	vendor, hasVendor := findNumber(vendorPattern, text)
	text = vendorPattern.ReplaceAllString(text, "")
	if !hasVendor && !completionPattern.MatchString(text) {
		return nil
	}

	var f *record.Failure
	if n, ok := findNumber(syndromePattern, text); ok && n <= 0xff && mlx.Syndrome(n).Status() != mlx.GeneralError {
		f = record.Explain(mlx.Syndrome(n).Status())
		f.Syndrome = new(uint8(n))
	} else if n, ok := findNumber(statusPattern, text); ok && n > 0 && n <= uint32(mlx.GeneralError) {
		f = record.Explain(mlx.Status(n))
	} else {
		return nil
	}
	summary := fmt.Sprintf("%s (%d)", f.Name, f.Status)
	if hasVendor {
		f.Vendor = &vendor
		summary += fmt.Sprintf(", vendor 0x%02x", vendor)
	}
	return &record.Record{Kind: record.Status, Line: line, Summary: summary, Failure: f}
}
