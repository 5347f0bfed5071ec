package main

import (
	"fmt"
	"log"
	"time"
)

// comparison puts one benchmark beside another of the same run.
type comparison struct{ work, name, baseline, against string }

// compare returns the printer of a table whose times are in the given unit.
func compare(unit time.Duration, rows []comparison) func(results) {
	return func(r results) {
		name := unit.String()[1:]
		fmt.Printf("| work | %s | baseline | %s | ratio |\n|---|--:|---|--:|--:|\n", name, name)
		for _, c := range rows {
			ours, theirs := r.least[c.name]/float64(unit), r.least[c.against]/float64(unit)
			if ours == 0 || theirs == 0 {
				log.Fatalf("%s or %s did not run", c.name, c.against)
			}
			fmt.Printf("| %s | %.2f | %s | %.2f | **%.2f** |\n", c.work, ours, c.baseline, theirs, ours/theirs)
		}
	}
}

const (
	loopbackTrip   = "RoundTrip/impl=tcp"
	loopbackStream = "Stream/size=65536/impl=tcp"
	polledTrip     = "RoundTrip/impl=sim/time=real/cq=polled"
)

var simulator = []comparison{
	{"64 B round trip, polled", polledTrip, "TCP round trip", loopbackTrip},
	{"64 B round trip, with events", "RoundTrip/impl=sim/time=real/cq=events", "TCP round trip", loopbackTrip},
	{"64 B round trip in virtual time, polled", "RoundTrip/impl=sim/time=virtual/cq=polled", "TCP round trip", loopbackTrip},
	{"64 B round trip in virtual time, with events", "RoundTrip/impl=sim/time=virtual/cq=events", "TCP round trip", loopbackTrip},
	{"streamed 64 B write", "Stream/size=64/impl=sim", "TCP round trip", loopbackTrip},
	{"streamed 64 KiB write", "Stream/size=65536/impl=sim", "64 KiB TCP write", loopbackStream},
	{"polled round trip beside 1,024 idle hosts and 10,000 idle QPs", polledTrip + "/idle=1000hosts+10000qps", "the same on two hosts", polledTrip},
}

var cold = []comparison{
	{"post a write", "Cold/op=post/impl=doorbell", "libmlx5", "Cold/op=post/impl=libmlx5"},
	{"poll its completion", "Cold/op=poll/impl=doorbell", "libmlx5", "Cold/op=poll/impl=libmlx5"},
}

var connections = []comparison{
	{"1 MiB through a `cm.Stream`", "Bytes/impl=stream", "TCP", "Bytes/impl=tcp"},
	{"make and close a `cm.Conn`", "Connect/impl=conn", "TCP", "Connect/impl=tcp"},
	{"make and close a `cm.Stream`", "Connect/impl=stream", "TCP", "Connect/impl=tcp"},
}

var transfer = []comparison{
	{"a 32 KiB page through `uverbs/transfer`", "Slices/impl=transfer", "a bare post and poll", "Slices/impl=bare"},
}

func againstBareLoop(work, name string) comparison {
	return comparison{work, "Loop/" + name + "/impl=engine", "bare post and poll", "Loop/" + name + "/impl=bare"}
}

var traffic = []comparison{
	againstBareLoop("8 B write", "op=RDMA_write/size=8/signal=1"),
	againstBareLoop("8 B write, one in 8 signalled", "op=RDMA_write/size=8/signal=8"),
	againstBareLoop("8 B send", "op=send/size=8/signal=1"),
	againstBareLoop("64 KiB write", "op=RDMA_write/size=65536/signal=1"),
}
