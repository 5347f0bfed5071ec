package decode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/fabric"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/summary"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
)

// summarize sums up the logs of a job, or one capture. A log that cannot be read hides no other.
func (o *options) summarize(ctx context.Context, env *cli.Env, names *fabric.Fabric) (failed error) {
	collector, hosts, read := summary.NewCollector(names), hostsOfFiles(o.files), 0
	for i, file := range o.files {
		in, err := open(ctx, env, file, func() {})
		if err != nil {
			failed = errors.Join(failed, err)
			continue
		}
		switch {
		case in.isCapture && len(o.files) == 1:
			return errors.Join(summarizeCapture(env, in, names), in.close())
		case in.isCapture:
			err = fmt.Errorf("%s is a capture; sum it up by itself", in.name)
		default:
			err = o.collect(env, in, hosts[i], collector)
			read++
		}
		failed = errors.Join(failed, err, in.close())
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	switch report := collector.Report(); {
	case read == 0:
		return failed
	case env.JSON:
		return errors.Join(failed, env.WriteJSON(report))
	default:
		return errors.Join(failed, report.Print(env.Stdout, o.Verbose))
	}
}

// collect adds the failures of one log. Those that name no host are the file's host's.
func (o *options) collect(env *cli.Env, in *input, host string, collector *summary.Collector) error {
	options := o.Options
	options.Identify, options.WholeLog = collector.Identify, true
	faults := text.Read(in, options, func(r record.Record) error {
		r.Host = cmp.Or(r.Host, host)
		collector.Add(in.name, r)
		return nil
	})
	return in.judge(env, faults...)
}

// hostsOfFiles takes the names of hosts from those of several files, as in
// node1.log and node2.log, or else from their folders. They are empty if neither tells the files apart.
func hostsOfFiles(files []string) []string {
	stem := func(file string) string {
		name, _, _ := strings.Cut(filepath.Base(file), ".")
		return name
	}
	folder := func(file string) string { return stem(filepath.Dir(file)) }
	for _, hostOf := range []func(string) string{stem, folder} {
		var hosts []string
		for _, file := range files {
			hosts = append(hosts, hostOf(file))
		}
		if slices.ContainsFunc(hosts, func(host string) bool { return host != hosts[0] }) {
			return hosts
		}
	}
	return make([]string, len(files))
}

func summarizeCapture(env *cli.Env, in *input, names *fabric.Fabric) error {
	var namer capture.Namer
	if names != nil {
		namer = names.Name
	}
	report, err := capture.Summarize(in, namer)
	err = in.judge(env, err)
	if env.JSON {
		return errors.Join(err, env.WriteJSON(report))
	}
	out := record.NewPrinter(env)
	report.Print(out)
	return errors.Join(err, out.Close(err == nil))
}
