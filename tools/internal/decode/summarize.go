package decode

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/fabric"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/summary"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
)

// jobSummary is the summary of the logs among several files, and that of each capture.
type jobSummary struct {
	*summary.Report
	Captures []captureSummary `json:"captures,omitempty"`
	logs     int
}

type captureSummary struct {
	File string `json:"file"`
	*capture.Report
}

// summarize sums up the logs and captures of a job. A file that cannot be read hides no other.
func (o *options) summarize(ctx context.Context, env *cli.Env, names *fabric.Fabric) (failed error) {
	var namer capture.Namer
	if names != nil {
		namer = names.Name
	}
	var job jobSummary
	collector, hosts := summary.NewCollector(names), hostsOfFiles(o.files)
	for i, file := range o.files {
		in, err := open(ctx, env, file, func() {})
		if err != nil {
			failed = errors.Join(failed, err)
			continue
		}
		if in.isCapture {
			report, fault := capture.Summarize(in, namer)
			job.Captures, err = append(job.Captures, captureSummary{in.name, report}), in.judge(env, fault)
		} else {
			err = o.collect(env, in, hosts[i], collector)
			job.logs++
		}
		failed = errors.Join(failed, err, in.close())
		if ctx.Err() != nil && !in.isCapture { // Ctrl-C is how a live capture ends
			return ctx.Err()
		}
	}
	job.Report = collector.Report()
	switch {
	case job.logs+len(job.Captures) == 0:
		return failed
	case !env.JSON:
		return errors.Join(failed, o.printSummary(env, job))
	case len(o.files) == 1 && job.logs == 0:
		return errors.Join(failed, env.WriteJSON(job.Captures[0].Report))
	}
	return errors.Join(failed, env.WriteJSON(job))
}

func (o *options) printSummary(env *cli.Env, job jobSummary) error {
	out := record.NewPrinter(env)
	if job.logs > 0 {
		job.Print(out, o.Verbose)
	}
	for i, c := range job.Captures {
		if job.logs+i > 0 {
			out.Line("")
		}
		if len(o.files) > 1 {
			out.Line("%s:", c.File)
		}
		c.Print(out)
	}
	return out.Close(true)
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

// hostsOfFiles takes the names of hosts from those of several files, as in node1.log
// and node2.log, or from their folders if a name recurs in several, as in node1/dmesg
// and node2/dmesg. They are empty if neither tells the files apart.
func hostsOfFiles(files []string) []string {
	stems, folders := make([]string, len(files)), make([]string, len(files))
	folderOf, recurs := map[string]string{}, false
	for i, file := range files {
		if file == "-" {
			continue
		}
		stems[i], folders[i] = stem(file), stem(filepath.Dir(file))
		other, seen := folderOf[stems[i]]
		recurs = recurs || seen && other != folders[i]
		folderOf[stems[i]] = folders[i]
	}
	switch {
	case recurs:
		return folders
	case slices.ContainsFunc(stems, func(s string) bool { return s != stems[0] }):
		return stems
	}
	return make([]string, len(files))
}

// firstName matches an IPv4 address, or else all before the first dot.
var firstName = regexp.MustCompile(`^(?:\d+(?:\.\d+){3}|[^.]*)`)

func stem(path string) string { return firstName.FindString(filepath.Base(path)) }
