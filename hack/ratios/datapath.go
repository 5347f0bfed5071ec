package main

import (
	"fmt"
	"log"
	"math"
	"regexp"
	"slices"
)

// The pattern leaves out the lines with bf=, which doorbell has no twin of.
var dataPathName = regexp.MustCompile(`^(\w+)/op=(\w+)/batch=(\d+)/impl=(doorbell|libmlx5|cgo)`)

type operation struct{ name, batch string }

// printDataPath puts doorbell's time beside that of libmlx5's fastest variant and of cgo.
func printDataPath(r results) {
	var order []operation
	best := map[operation]map[string]float64{}
	for _, name := range r.names {
		m := dataPathName.FindStringSubmatch(name)
		if m == nil {
			continue
		}
		op := operation{m[1] + " " + m[2], m[3]}
		if !slices.Contains(order, op) {
			order, best[op] = append(order, op), map[string]float64{}
		}
		if old, seen := best[op][m[4]]; !seen || r.least[name] < old {
			best[op][m[4]] = r.least[name]
		}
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
