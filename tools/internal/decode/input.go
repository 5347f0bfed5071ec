package decode

import (
	"bufio"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
)

// input is a file or standard input, unzipped.
type input struct {
	*bufio.Reader
	name      string
	isCapture bool
	close     func() error
}

// unpackers gives the command that reads a compressed file, by the file's first bytes.
var unpackers = map[string]string{
	"\xfd7zX": "xzcat", "\x28\xb5\x2f\xfd": "zstdcat", "BZh": "bzcat", "\x04\x22\x4d\x18": "lz4cat", "PK\x03\x04": "unzip -p",
}

// open opens a file, or for "-" standard input. It calls beforeWait before each
// read, since the input may be a log or a capture that is still growing.
func open(ctx context.Context, env *cli.Env, file string, beforeWait func()) (*input, error) {
	in, source := &input{name: "standard input", close: func() error { return nil }}, env.Stdin
	if file != "-" {
		opened, err := os.Open(file)
		if err != nil {
			return nil, err
		}
		in.name, in.close, source = file, opened.Close, opened
	} else if env.Interactive() {
		env.Notef("Paste a dump, then press Ctrl-D.")
	}
	in.Reader = bufio.NewReaderSize(watchedReader{ctx, interruptible(ctx, source), beforeWait}, 64<<10)
	start, err := in.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.Join(err, in.close())
	}
	if string(start) == "\x1f\x8b" { // a rotated log, or a capture
		unzipped, err := gzip.NewReader(in.Reader)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", in.name, err), in.close())
		}
		in.Reader = bufio.NewReader(unzipped)
	}
	start, _ = in.Peek(4)
	for magic, unpack := range unpackers {
		if strings.HasPrefix(string(start), magic) { // read as text, it would seem to hold no failure
			return nil, errors.Join(fmt.Errorf("%s is compressed, and not by gzip; pipe the output of %s in", in.name, unpack), in.close())
		}
	}
	in.isCapture = packet.IsCapture(start)
	return in, nil
}

// judge prints the faults that left the input readable, and returns the others.
func (in *input) judge(env *cli.Env, faults ...error) (err error) {
	for _, fault := range faults {
		warning, isWarning := errors.AsType[text.Warning](fault)
		switch {
		case fault == nil:
		case errors.Is(fault, text.ErrNothing):
			env.Notef("%s: %v", in.name, fault)
		case isWarning && !warning.Fatal:
			env.Warnf("%s: %v", in.name, fault)
		default:
			err = errors.Join(err, fmt.Errorf("%s: %w", in.name, fault))
		}
	}
	return err
}

type watchedReader struct {
	ctx        context.Context
	source     io.Reader
	beforeWait func()
}

func (r watchedReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	r.beforeWait()
	return r.source.Read(p)
}

// interruptible lets Ctrl-C end a read from a terminal or a quiet pipe. A read from a disk ends by itself.
func interruptible(ctx context.Context, source io.Reader) io.Reader {
	if file, ok := source.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return source
		}
	}
	r, w := io.Pipe()
	go func() {
		_, err := io.Copy(w, source)
		w.CloseWithError(err)
	}()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	return r
}
