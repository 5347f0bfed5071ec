package text

import (
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logline"
)

// sieve finds the lines that may matter. Every report and title holds one of its
// fragments, and every row of a dump its run of hex. The fragments are short, since
// room is scarce: they stand for exceeded, flush, vendor, status, MAD, buf, @o2ib, <0>,
// aborted, down, completion, syndrome or " rdma", SMP or dump, error, and CQ, WQE, rqpn or modify_qp.
var sieve, fragmentBits, rowBit = func() (s *logfile.Sieve, fragments, row uint64) {
	s = new(logfile.Sieve)
	for _, fragment := range []string{"xce", "lush", "vend", "tatu", "mad", "buf", "@o", "0>", "abo", " dow", "etio"} {
		fragments |= s.Add(logfile.Letters(fragment)...)
	}
	oneOf := func(set string) func(byte) bool { return func(b byte) bool { return strings.IndexByte(set, b) >= 0 } }
	space := logfile.Letters(" ")[0]
	fragments |= s.Add(func(b byte) bool { return b|0x20 == 'y' || space(b) }, oneOf("nrNR"), oneOf("dD"))
	fragments |= s.Add(oneOf("suSU"), oneOf("mM"), oneOf("pP"))
	notD := func(b byte) bool { return b != 'd' } // some logs have "stderr" in every line
	fragments |= s.Add(slices.Insert(logfile.Letters("err"), 0, notD)...)
	fragments |= s.Add(oneOf("cwr_CWR"), oneOf("qQ"))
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
