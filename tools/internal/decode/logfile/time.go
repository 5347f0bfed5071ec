package logfile

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

const clock = `\d\d:\d\d:\d\d(?:[.,]\d+)?`

// stamps are the ways in which a line may begin with its time.
var stamps = []struct {
	pattern *regexp.Regexp
	layouts []string
	syslog  bool // a host and a program may follow
}{
	{regexp.MustCompile(`^\d{4}-\d\d-\d\dT` + clock + `(?:Z|[+-]\d\d:?\d\d)?`), []string{time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05"}, true},
	{regexp.MustCompile(`^[A-Z][a-z][a-z] +\d\d? ` + clock), []string{"Jan 2 15:04:05"}, true},
	{regexp.MustCompile(`^\[?\d{4}[-/]\d\d[-/]\d\d[ T]` + clock + `\]?`), []string{time.DateTime, "2006/01/02 15:04:05", "2006-01-02T15:04:05"}, false},
	{regexp.MustCompile(`^\[[A-Z][a-z][a-z] [A-Z][a-z][a-z] +\d\d? ` + clock + ` \d{4}\]`), []string{"Mon Jan 2 15:04:05 2006"}, false}, // dmesg -T
	{regexp.MustCompile(`^[A-Z][a-z][a-z] [A-Z][a-z][a-z] +\d\d? ` + clock + ` \d{4}`), []string{"Mon Jan 2 15:04:05 2006"}, false},     // mpirun --timestamp-output
	{regexp.MustCompile(`^\[ *\d+\.\d+\]`), nil, false}, // seconds since boot, or in UCX since 1970
}

// stampLength returns the length of the time with which text begins, or zero.
func stampLength(text string) (n int, syslog bool) {
	if text == "" || text[0] >= 'a' {
		return 0, false
	}
	for _, s := range stamps {
		if at := s.pattern.FindStringIndex(text); at != nil {
			return at[1], s.syslog
		}
	}
	return 0, false
}

// Time returns the time of day with which a message begins, or the zero time.
// Syslog gives no year, so its times are in the year 0. A time with no zone is read as UTC.
func Time(message string) time.Time {
	message = strings.TrimLeft(message, "> \t")
	for _, s := range stamps {
		stamp := strings.Join(strings.Fields(strings.Trim(s.pattern.FindString(message), "[]")), " ")
		if stamp == "" {
			continue
		}
		for _, layout := range s.layouts {
			if t, err := time.Parse(layout, stamp); err == nil && t.UTC().Year() >= 0 && t.UTC().Year() <= 9999 {
				return t.UTC()
			}
		}
		const year2001, year2286 = 1e9, 1e10
		if seconds, err := strconv.ParseFloat(stamp, 64); err == nil && seconds > year2001 && seconds < year2286 {
			return time.UnixMicro(int64(seconds * 1e6)).UTC()
		}
	}
	return time.Time{}
}
