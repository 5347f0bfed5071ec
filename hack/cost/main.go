// Cost counts the firmware commands, doorbells and DMA reads that doorbell gives
// the simulated PCI card for each connection and each message. It sets them
// beside those of libmlx5, and fails if one is higher. hack/test-mlx5 runs it in a guest.
//
//	cost FILE
//
// FILE is the output of hack/libmlx5/cost.c, which does the same tasks.
package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
)

const (
	device = "mlx5_0"
	rounds = 32
	meters = 0xe0 // in the card's configuration space; see docs/pci.md
)

// counts is commands, doorbells and reads.
type counts [3]uint32

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func read(config *os.File) (c counts) {
	check(binary.Read(io.NewSectionReader(config, meters, int64(binary.Size(c))), binary.LittleEndian, &c))
	return c
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: cost FILE")
	}
	baseline, config := must(os.Open(os.Args[1])), must(os.Open("/sys/class/infiniband/"+device+"/device/config"))
	fmt.Println("| doorbell / libmlx5 | Commands | Doorbells | DMA reads |\n|---|--:|--:|--:|")
	var higher []string
	for _, task := range newRig().tasks() {
		var theirs counts
		must(fmt.Fscan(baseline, &theirs[0], &theirs[1], &theirs[2]))
		task.run() // the first time fills caches
		before := read(config)
		for range rounds {
			task.run()
		}
		row := "| " + task.name + " |"
		for i, after := range read(config) {
			ours := after - before[i]
			row += fmt.Sprintf(" %.3g / %.3g |", float64(ours)/rounds, float64(theirs[i])/rounds)
			if ours > theirs[i] {
				higher = append(higher, task.name)
			}
		}
		fmt.Println(row)
		if task.rings && theirs[1] < rounds {
			log.Fatal("the card has not counted libmlx5's doorbells")
		}
	}
	if higher != nil {
		log.Fatalf("doorbell gives the adapter more work than libmlx5 for %q", higher)
	}
}
