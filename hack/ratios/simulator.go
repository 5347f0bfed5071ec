package main

import (
	"fmt"
	"log"
)

const (
	loopbackTrip   = "RoundTrip/impl=tcp"
	loopbackStream = "Stream/size=65536/impl=tcp"
	polledTrip     = "RoundTrip/impl=sim/time=real/cq=polled"
)

var comparisons = []struct{ work, name, baseline, against string }{
	{"64 B round trip, polled", polledTrip, "TCP round trip", loopbackTrip},
	{"64 B round trip, with events", "RoundTrip/impl=sim/time=real/cq=events", "TCP round trip", loopbackTrip},
	{"64 B round trip in virtual time, polled", "RoundTrip/impl=sim/time=virtual/cq=polled", "TCP round trip", loopbackTrip},
	{"64 B round trip in virtual time, with events", "RoundTrip/impl=sim/time=virtual/cq=events", "TCP round trip", loopbackTrip},
	{"streamed 64 B write", "Stream/size=64/impl=sim", "TCP round trip", loopbackTrip},
	{"streamed 64 KiB write", "Stream/size=65536/impl=sim", "64 KiB TCP write", loopbackStream},
	{"polled round trip beside 1,024 idle hosts and 10,000 idle QPs", polledTrip + "/idle=1000hosts+10000qps", "the same on two hosts", polledTrip},
}

// printSimulator puts the simulator's cost beside that of Go's TCP on loopback.
func printSimulator(r results) {
	fmt.Println("| work | µs | baseline | µs | ratio |\n|---|--:|---|--:|--:|")
	for _, c := range comparisons {
		ours, theirs := r.least[c.name], r.least[c.against]
		if ours == 0 || theirs == 0 {
			log.Fatalf("%s or %s did not run", c.name, c.against)
		}
		fmt.Printf("| %s | %.2f | %s | %.2f | **%.2f** |\n", c.work, ours/1000, c.baseline, theirs/1000, ours/theirs)
	}
}
