// Ratios reads benchmark lines, from any number of rounds, and prints them as
// one of the tables of docs/performance.md. Each figure is the least of its
// rounds. hack/bench feeds it.
//
//	ratios TABLE
package main

import (
	"bufio"
	"log"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"
)

var benchmarkLine = regexp.MustCompile(`^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+([\d.]+) ns/op`)

// results are the least nanoseconds of each benchmark.
type results struct {
	names []string // in the order of their first lines
	least map[string]float64
}

func main() {
	log.SetFlags(0)
	tables := map[string]func(results){
		"datapath":    printDataPath,
		"efa":         printEFA,
		"cold":        compare(time.Nanosecond, cold),
		"transfer":    compare(time.Nanosecond, transfer),
		"traffic":     compare(time.Nanosecond, traffic),
		"simulator":   compare(time.Microsecond, simulator),
		"connections": compare(time.Microsecond, connections),
	}
	if len(os.Args) != 2 || tables[os.Args[1]] == nil {
		log.Fatal("usage: ratios TABLE, which is one of ", slices.Sorted(maps.Keys(tables)))
	}
	tables[os.Args[1]](read())
}

func read() results {
	r := results{least: map[string]float64{}}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		m := benchmarkLine.FindStringSubmatch(input.Text())
		if m == nil {
			continue
		}
		ns, err := strconv.ParseFloat(m[2], 64)
		if err != nil {
			log.Fatal(err)
		}
		old, seen := r.least[m[1]]
		if !seen {
			r.names = append(r.names, m[1])
		}
		if !seen || ns < old {
			r.least[m[1]] = ns
		}
	}
	if err := input.Err(); err != nil || len(r.names) == 0 {
		log.Fatal("no benchmark lines: ", err)
	}
	return r
}
