package text

import (
	"bytes"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logline"
)

// sieve finds the lines that may matter. Every report and title holds one of its
// fragments, and every row of a dump its run of hex. The fragments are short, since
// room is scarce: they stand for exceeded, flush, vendor, syndrome, status, MAD, buf,
// @o2ib, <0>, aborted, down, completion, SMP or dump, error, and CQ, WQE, rqpn or modify_qp.
var sieve, fragmentBits, rowBit = func() (s *logfile.Sieve, fragments, row uint64) {
	s = new(logfile.Sieve)
	for _, fragment := range []string{"xce", "lush", "vend", "ynd", "tatu", "mad", "buf", "@o", "0>", "abo", " dow", "etio"} {
		fragments |= s.Add(logfile.Letters(fragment)...)
	}
	sOrU := func(b byte) bool { return bytes.IndexByte([]byte("suSU"), b) >= 0 }
	fragments |= s.Add(slices.Insert(logfile.Letters("mp"), 0, sOrU)...)
	notD := func(b byte) bool { return b != 'd' } // some logs have "stderr" in every line
	fragments |= s.Add(slices.Insert(logfile.Letters("err"), 0, notD)...)
	beforeQ := func(b byte) bool { return bytes.IndexByte([]byte("cwr_CWR"), b) >= 0 }
	fragments |= s.Add(beforeQ, logfile.Letters("q")[0])
	run := slices.Repeat([]func(byte) bool{hexdump.InRow}, hexdump.RowRun)
	run[0], run[1] = hexdump.IsDigit, hexdump.IsDigit
	return s, fragments, s.Add(run...)
}()

var cues = logfile.NewWords(slices.Concat(logline.Cues, titleCues, commandCues)...)

// needsLook reports whether a line may begin a report or a dump, or announce one.
func needsLook(line []byte) bool {
	const shortLine = 2 * hexdump.RowRun
	found := sieve.Scan(line)
	return (found&rowBit != 0 || len(line) < shortLine) && hexdump.MayOpen(line) || found&fragmentBits != 0 && cues.In(line)
}
