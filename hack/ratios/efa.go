package main

import (
	"fmt"
	"log"
	"math"
	"strings"
)

// printEFA puts doorbell's time beside that of the faster of libefa's two interfaces.
func printEFA(r results) {
	fmt.Println("| operation | batch | doorbell, ns | libefa, ns | ratio |\n|---|--:|--:|--:|--:|")
	for _, batch := range []string{"1", "16"} {
		var sum, n float64
		for _, name := range r.names {
			op, isOurs := strings.CutSuffix(name, "/batch="+batch+"/impl=doorbell")
			if !isOurs {
				continue
			}
			theirs := math.Inf(1)
			for _, api := range []string{"classic", "ex"} {
				if ns, ran := r.least[op+"/batch="+batch+"/impl=libefa-"+api]; ran {
					theirs = min(theirs, ns)
				}
			}
			if math.IsInf(theirs, 1) {
				log.Fatalf("libefa did not run %s at batch %s", op, batch)
			}
			label, ours := strings.NewReplacer("EFA/", "", "/op=", " ").Replace(op), r.least[name]
			fmt.Printf("| %s | %s | %.1f | %.1f | %.2f |\n", label, batch, ours, theirs, ours/theirs)
			sum, n = sum+math.Log(ours/theirs), n+1
		}
		fmt.Printf("| **geometric mean** | %s | | | **%.2f** |\n", batch, math.Exp(sum/n))
	}
}
