//go:build libmlx5

// Cgo does the work of mlx5base bench from Go, with one cgo call a batch into
// libmlx5's classic API without locks. It is what a Go binding of rdma-core costs.
//
//	go run -tags libmlx5 ./hack/libmlx5/cgo WINDOWS
package main

/*
#cgo CFLAGS: -O2 -D_GNU_SOURCE -U_FORTIFY_SOURCE -Wno-unused-function -Wno-unused-result
#cgo LDFLAGS: -libverbs -lmlx5
#include "calls.h"
*/
import "C"

import (
	"fmt"
	"log"
	"math"
	"os"
	"strconv"
	"time"
)

func main() {
	windows, err := strconv.Atoi(os.Args[len(os.Args)-1])
	if err != nil {
		log.Fatal("usage: cgo WINDOWS")
	}
	for op := C.int(C.SEND); op <= C.POLL_EMPTY; op++ {
		for batch := 1; batch <= C.MAX_BATCH && (op != C.POLL_EMPTY || batch == 1); batch *= C.MAX_BATCH {
			fmt.Printf("Benchmark%s/batch=%d/impl=cgo\t%d\t%.2f ns/op\n", C.GoString(C.name_of(op)), batch, windows*C.WINDOW, measure(op, batch, windows))
		}
	}
}

func measure(op C.int, batch, windows int) float64 {
	lists := C.begin(op, C.int(batch))
	defer C.end()
	epoch := time.Now()
	best, empty := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	for range windows {
		C.prepare()
		t0, t1 := time.Since(epoch), time.Since(epoch)
		if op <= C.SRQRECV {
			post(lists, op, batch)
		} else {
			poll(lists, op, batch)
		}
		t2 := time.Since(epoch)
		C.settle()
		empty, best = min(empty, t1-t0), min(best, t2-t1)
	}
	return float64(best-empty) / C.WINDOW
}

func post(l *C.struct_lists, op C.int, batch int) {
	for i := 0; i < C.WINDOW; {
		for j := range batch {
			*l.id[j] = C.uint64_t(i)
			*l.addr[j] = l.payload + C.uint64_t(i&63*64)
			i++
		}
		if C.post_batch(op) != 0 {
			log.Fatal("a post failed")
		}
	}
}

func poll(l *C.struct_lists, op C.int, batch int) {
	want, sum := batch, uint64(0)
	if op == C.POLL_EMPTY {
		want = 0
	}
	for i := 0; i < C.WINDOW; i += batch {
		if int(C.poll_batch(C.int(batch))) != want {
			log.Fatal("a poll failed")
		}
		for j := range want {
			sum += uint64(l.wc[j].wr_id) + uint64(l.wc[j].status)
		}
	}
	if want > 0 && sum != C.WINDOW*(C.WINDOW-1)/2 {
		log.Fatal("wrong completions")
	}
}
