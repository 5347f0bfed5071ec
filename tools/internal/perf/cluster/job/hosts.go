package job

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// HostsOfRanks returns the host of every rank, given those of some, or nil if it cannot
// be told. Launchers deal the ranks out in turn, or in equal blocks.
func (j *Job) HostsOfRanks(known map[int]string) []string {
	n := len(j.Hosts)
	if n == 0 {
		return nil
	}
	for _, number := range []func(rank int) int{
		func(rank int) int { return rank % n },
		func(rank int) int { return rank / ((j.Size + n - 1) / n) },
	} {
		hosts, fits := make([]string, j.Size), true
		for rank := range hosts {
			hosts[rank] = j.Hosts[number(rank)]
			if name, ok := known[rank]; ok {
				fits = fits && strings.EqualFold(firstLabel(name), firstLabel(hosts[rank]))
			}
		}
		if fits {
			return hosts
		}
	}
	return nil
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}

// expandHosts reads a list such as n[01-04,7],rack[1-2]gpu[0-3],login, as Slurm writes them.
func expandHosts(list string) (hosts []string, _ error) {
	names := []string{""} // what the entry that is being read gives so far
	for rest := list + ","; rest != ""; {
		end := strings.IndexAny(rest, "[,")
		text, parts := strings.TrimSpace(rest[:end]), []string{""}
		last := rest[end] == ','
		if rest = rest[end+1:]; !last {
			ranges, after, closed := strings.Cut(rest, "]")
			if parts, rest = expandRanges(ranges), after; !closed || parts == nil {
				return nil, fmt.Errorf("%.80q is not a list of up to %d hosts, such as n[01-04,7]", list, mostRanks)
			}
		}
		if len(parts) > (mostRanks-len(hosts))/len(names) {
			return nil, fmt.Errorf("%.80q lists more than %d hosts", list, mostRanks)
		}
		var longer []string
		for _, name := range names {
			for _, part := range parts {
				longer = append(longer, name+text+part)
			}
		}
		if names = longer; last {
			hosts, names = append(hosts, slices.DeleteFunc(names, func(name string) bool { return name == "" })...), []string{""}
		}
	}
	return hosts, nil
}

// expandRanges returns the numbers of 01-04,7 with their leading zeros, or nil.
func expandRanges(ranges string) (numbers []string) {
	for span := range strings.SplitSeq(ranges, ",") {
		first, last, isSpan := strings.Cut(strings.TrimSpace(span), "-")
		if !isSpan {
			last = first
		}
		from, errFrom := strconv.ParseUint(first, 10, 32)
		to, errTo := strconv.ParseUint(last, 10, 32)
		if errFrom != nil || errTo != nil || to < from || to-from >= uint64(mostRanks-len(numbers)) {
			return nil
		}
		for n := from; n <= to; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(first), n))
		}
	}
	return numbers
}
