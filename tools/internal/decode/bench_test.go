package decode

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
)

// ordinaryLines are what a training job prints. Each takes one number.
var ordinaryLines = []string{
	"NCCL INFO Channel 03/0 : %d[4] -> 44[4] [send] via NET/IB/4/GDRDMA",
	"NCCL INFO Channel 00/16 :    0   7   6   5   4   3   2   1  15  14  13  12  11  10   9   8  23  22  21 %d",
	"NCCL INFO comm 0x557fe785f7a0 rank %d nranks 512 cudaDev 4 busId 9b000 commId 0x5ae77eb5ea4ec1ee - Init COMPLETE",
	"NCCL INFO Trees [0] %d/-1/-1->36->35 [1] 37/-1/-1->36->35 [2] -1/-1/-1->36->35",
	"iteration %d/90000 | consumed samples: 1638400 | elapsed time per iteration (ms): 1312.4 | lm loss: 2.418730E+00",
	"INFO saving checkpoint to /scratch/run7/iter_%07d/model_optim_rng.pt",
	"INFO loader: read shard %d of the training set in 0.42 s, 8192 documents",
	"WARNING health probe returned status=200 after %d ms, error budget 99.9",
	"    1048576        262144     float     sum      -1    %d.2   19.80   37.12      0    52.1   20.13   37.74      0",
	"INFO step %d: learning rate 3.0e-04, grad norm 0.812, tokens per second 412733",
}

// BenchmarkLog reads 100 MB of a 512-rank job's output, which ends with a failure
// and 2,000 flushes. It leaves the log in $DOORBELL_LOG, if that is set, for hack/bench.
func BenchmarkLog(b *testing.B) {
	path := os.Getenv("DOORBELL_LOG")
	if path == "" {
		path = b.TempDir() + "/job.log"
	}
	file := must(os.Create(path))
	w, random, size := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1)), 0
	line := func(format string, n int) {
		rank := random.IntN(512)
		size += must(fmt.Fprintf(w, "%3d: node%d:%d:%d [%d] %s\n", rank, rank/8, 4000+rank, 5000+rank, rank%8, fmt.Sprintf(format, n)))
	}
	for size < 100e6 {
		line(ordinaryLines[random.IntN(len(ordinaryLines))], random.IntN(500))
	}
	const failure = "net_ib.cc:1 NCCL WARN NET/IB : Got completion from peer node7<4100> with status=%d opcode=0 len=0 vendor err 129 (Recv)"
	for range 64 {
		line(failure, 12)
	}
	for range 2000 {
		line(failure, 5)
	}
	must(0, w.Flush())
	must(0, file.Close())

	b.SetBytes(int64(size))
	for b.Loop() {
		log := must(os.Open(path))
		found := 0
		faults := text.Read(log, text.Options{}, func(record.Record) error { found++; return nil })
		must(0, log.Close())
		if found != 2064 || faults != nil {
			b.Fatalf("%d records, %v", found, faults)
		}
	}
}
