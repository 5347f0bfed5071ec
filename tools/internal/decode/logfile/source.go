package logfile

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
)

// Source is the process or host that printed a line, as the line's labels show it.
type Source struct {
	// Key is the same for all lines of one source. It is empty if a line has no label.
	Key string
	// Host is a host's name, or else a pod's or a rank, such as "rank 3".
	Host string
	// MayBeOffset says that the label could also be the offset of a row of hex.
	MayBeOffset bool
}

// label is a prefix that tells sources apart. Its first group is the key, and its second the name.
type label struct {
	pattern *regexp.Regexp
	rank    bool // the name is a rank's number
}

const host = `([A-Za-z0-9][\w.-]*)`

var (
	// pdsh, clush and srun --label.
	colonLabel = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9.-]*):(?:\s|$)`)
	// What drivers, libraries and log levels put in a host's place.
	notHost = regexp.MustCompile(`(?i)^(?:(?:mlx|hca|ib|eth|dev|bond|nvme|rxe|siw)\d+|(?:ibp|ibs|enp|ens|eno|rocep)\d\w*|0x[0-9a-f]+|` +
		`iser|isert|irdma|qedr|diagnosis|ibwarn|ibpanic|nvme|nvmet|rpcrdma|svcrdma|rds|kernel|infiniband|libibverbs|librdmacm|libfabric|doorbell|srun|slurmstepd|mpirun|` +
		`error|err|warning|warn|fatal|panic|info|debug|notice|note|trace|stdout|stderr|status|cqe|wqe|mad|dump|data|client|server)(?:\.\d+)?$`)
	offset = regexp.MustCompile(`^(?:0[0-9a-fA-F]*|[0-9a-fA-F]*[02468])$`)

	bracketLabels = []label{
		{regexp.MustCompile(`^(\[(?:[^\s\]]*,)?(\d+)\](?:\[[^\s\]]+\])?)<std(?:out|err|diag)>: ?`), true}, // mpirun --tag-output
		{regexp.MustCompile(`^(\[(?:rank ?|default)?(\d{1,6})\]):? ?`), true},                             // torchrun, and MPICH's -prepend-rank
		{regexp.MustCompile(`^(\[pod/` + host + `/[^\s\]]+\]) ?`), false},                                 // kubectl logs --prefix
		{regexp.MustCompile(`^(\[([A-Za-z][\w.-]*): ?\d+) *(?::\s*\w+)*\] ?`), false},                     // UCX and Open MPI
		{regexp.MustCompile(`^(\[` + host + `:mpi_rank_\d+\])`), false},                                   // MVAPICH
	}
	wordLabels = []label{
		{regexp.MustCompile(`^(` + host + `:\d+):\d+ \[\d+\] `), false},         // NCCL
		{regexp.MustCompile(`^(([a-z][\w.-]*-\d+)) +\| `), false},               // docker compose
		{regexp.MustCompile(`^(\([\w.]+ pid=\d+(?:, ip=[\d.]+)?\))() `), false}, // Ray
	}
	// What follows the time in syslog, and in the files of a Kubernetes node.
	syslogLabel = regexp.MustCompile(`^(` + host + `\s+[\w./()@-]+(?:\[\d+\])?):(?:\s|$)`)
	streamLabel = regexp.MustCompile(`^(stdout|stderr) [FP] `)
	colours     = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")
)

// Clean returns a line as its program printed it: without a terminal's colours,
// and out of the JSON in which Docker stores it.
func Clean(line string) string {
	var stored struct{ Log string }
	if strings.HasPrefix(line, `{"log":`) && json.Unmarshal([]byte(line), &stored) == nil {
		line = strings.TrimRight(stored.Log, "\r\n")
	}
	if strings.Contains(line, "\x1b") {
		line = colours.ReplaceAllString(line, "")
	}
	return strings.ReplaceAll(strings.Trim(line, "\x00"), "\u00a0", " ")
}

// Split takes the labels off a line. The message keeps the line's time.
func Split(line string) (s Source, message string) {
	const mostLabels = 4
	rest, stamp := strings.TrimLeft(line, "> \t"), ""
	rest = s.cutColonLabel(rest)
	for range mostLabels {
		rest = strings.TrimLeft(rest, " \t")
		if n, syslog := stampLength(rest); n > 0 {
			stamp += rest[:n] + " "
			rest = strings.TrimLeft(rest[n:], " \t")
			if syslog {
				rest = s.cutSyslogLabel(rest)
			}
			continue
		}
		after := s.cutLabel(rest)
		if len(after) == len(rest) {
			break
		}
		rest = after
	}
	if s.Key == "" {
		return s, line
	}
	return s, stamp + rest
}

// add notes one more label. A host's name is worth more than a rank, and of two
// names the outer is the machine's, where the inner may be a container's.
func (s *Source) add(key, name string, rank bool) {
	s.Key += key + " "
	switch {
	case rank:
		s.Host = cmp.Or(s.Host, "rank "+name)
	case s.Host == "" || strings.HasPrefix(s.Host, "rank "):
		s.Host = cmp.Or(name, s.Host)
	}
}

func (s *Source) cutColonLabel(text string) string {
	first, _, _ := strings.Cut(text, " ")
	if !strings.HasSuffix(first, ":") && !strings.Contains(first, ":\t") {
		return text
	}
	m := colonLabel.FindStringSubmatch(text)
	if m == nil {
		return text
	}
	name := m[1]
	isSentence := name != strings.ToLower(name) && !strings.ContainsAny(name, "0123456789") // as in "RuntimeError: "
	isHex := strings.Trim(name, "0123456789abcdefABCDEF") == ""
	if isSentence || isHex && len(name) > 6 || notHost.MatchString(name) {
		return text
	}
	s.add(name, name, strings.Trim(name, "0123456789") == "")
	s.MayBeOffset = isHex && offset.MatchString(name)
	return text[len(m[0]):]
}

func (s *Source) cutSyslogLabel(text string) string {
	if m := streamLabel.FindStringSubmatch(text); m != nil {
		s.add(m[1], "", false)
		return text[len(m[0]):]
	}
	m := syslogLabel.FindStringSubmatch(text)
	if m == nil || notHost.MatchString(m[2]) {
		return text
	}
	s.add(m[1], m[2], false)
	return text[len(m[0]):]
}

func (s *Source) cutLabel(text string) string {
	labels := wordLabels
	if strings.HasPrefix(text, "[") {
		labels = bracketLabels
	}
	for _, l := range labels {
		if m := l.pattern.FindStringSubmatch(text); m != nil {
			s.add(m[1], m[2], l.rank)
			return text[len(m[0]):]
		}
	}
	return text
}
