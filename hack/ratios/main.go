// Ratios reads the data path's benchmark lines, from any number of rounds, and
// prints doorbell's time beside that of libmlx5's fastest variant and of cgo.
// Each figure is the least of its rounds. hack/bench feeds it.
package main

import (
	"bufio"
	"fmt"
	"log"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
)

// The pattern leaves out the lines with bf=, which doorbell has no twin of.
var line = regexp.MustCompile(`^Benchmark(\w+)/op=(\w+)/batch=(\d+)/impl=(doorbell|libmlx5|cgo)\S*\s+\d+\s+([\d.]+) ns/op`)

type operation struct{ name, batch string }

func main() {
	var order []operation
	best := map[operation]map[string]float64{}
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		m := line.FindStringSubmatch(input.Text())
		if m == nil {
			continue
		}
		op := operation{m[1] + " " + m[2], m[3]}
		if !slices.Contains(order, op) {
			order, best[op] = append(order, op), map[string]float64{}
		}
		ns, err := strconv.ParseFloat(m[5], 64)
		if old, seen := best[op][m[4]]; err == nil && (!seen || ns < old) {
			best[op][m[4]] = ns
		}
	}
	if err := input.Err(); err != nil || len(order) == 0 {
		log.Fatal("no benchmark lines: ", err)
	}

	fmt.Println("| operation | batch | doorbell, ns | libmlx5, ns | cgo, ns | ÷ libmlx5 | ÷ cgo |\n|---|--:|--:|--:|--:|--:|--:|")
	for _, batch := range []string{"1", "16"} {
		var logC, logCgo, n float64
		for _, op := range order {
			if t := best[op]; op.batch == batch {
				if len(t) != 3 {
					log.Fatalf("%s at batch %s has only %v", op.name, batch, t)
				}
				toC, toCgo := t["doorbell"]/t["libmlx5"], t["doorbell"]/t["cgo"]
				fmt.Printf("| %s | %s | %.1f | %.1f | %.1f | %.2f | %.2f |\n", op.name, batch, t["doorbell"], t["libmlx5"], t["cgo"], toC, toCgo)
				logC, logCgo, n = logC+math.Log(toC), logCgo+math.Log(toCgo), n+1
			}
		}
		fmt.Printf("| **geometric mean** | %s | | | | **%.2f** | **%.2f** |\n", batch, math.Exp(logC/n), math.Exp(logCgo/n))
	}
}
