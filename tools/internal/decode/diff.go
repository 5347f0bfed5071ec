package decode

import (
	"context"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/diff"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
)

func (o *options) checkDiff(files []string) error {
	switch {
	case o.summary || o.Kind == record.Packet:
		return errors.New("--diff compares WQEs, CQEs or MADs, and does not go with --summary or packet")
	case len(files) != 2:
		return errors.New("--diff needs two files")
	case files[0] == "-" && files[1] == "-":
		return errors.New("only one of the two files can be standard input")
	}
	o.files = files
	return nil
}

// compare shows the fields in which the entries of two texts differ.
func (o *options) compare(ctx context.Context, env *cli.Env) error {
	var a, b diff.Side
	if err := errors.Join(o.readSide(ctx, env, o.files[0], &a), o.readSide(ctx, env, o.files[1], &b)); err != nil {
		return err
	}
	result, err := diff.Compare(&a, &b)
	if err != nil {
		return err
	}
	if env.JSON {
		return env.WriteJSON(result)
	}
	out := record.NewPrinter(env)
	result.Print(out)
	return out.Close(true)
}

func (o *options) readSide(ctx context.Context, env *cli.Env, file string, side *diff.Side) error {
	in, err := open(ctx, env, file, func() {})
	if err != nil {
		return err
	}
	side.Name = in.name
	faults := []error{errors.New("this is a capture, and --diff compares hex dumps")}
	if !in.isCapture {
		how := o.Options
		how.Verbose, how.WholeLog = true, true // every entry of a ring; Compare says if there is none
		faults = text.Read(in, how, func(r record.Record) error {
			if o.Kind != "" && r.Kind != o.Kind || r.Kind == record.Command {
				return nil
			}
			return side.Add(r)
		})
	}
	// Even a warning is a failure here: after a lost dump, the wrong entries would be paired.
	if err := errors.Join(append(faults, in.close())...); err != nil {
		return fmt.Errorf("%s: %w", in.name, err)
	}
	return nil
}
