package twohosts

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// moveToDevice keeps this goroutine on the processors of the device's NUMA node, so that the
// buffers which it then registers lie there too. It never widens what taskset or numactl allowed.
func (e *end) moveToDevice() (undo func()) {
	read := func(name string) string {
		text, _ := fs.ReadFile(e.env.Host.Sysfs(), path.Join("class/infiniband", e.Device.Name(), "device", name))
		return strings.TrimSpace(string(text))
	}
	node, err := strconv.Atoi(read("numa_node"))
	cpus := parseCPUs(read("local_cpulist"))
	if err != nil || node < 0 || cpus == nil { // the device is software, or the machine has one node
		return func() {}
	}
	undo, ok := runOn(cpus)
	if e.report.farFromDevice = !ok; ok {
		e.report.NUMANode = &node
	}
	return undo
}

// parseCPUs reads a list such as 0-15,32-47, and returns nil if it is none.
func parseCPUs(list string) (cpus []int) {
	const most = 1 << 13
	for part := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(from)
		last, err2 := strconv.Atoi(to)
		if err1 != nil || err2 != nil || last >= most {
			return nil
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}
