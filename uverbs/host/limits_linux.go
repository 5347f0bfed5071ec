package host

import (
	"bytes"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func (local) Limits() Limits {
	var memlock unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &memlock); err != nil {
		memlock.Cur = Unlimited
	}
	return procLimits(os.DirFS("/proc"), memlock.Cur)
}

// procLimits reads /proc. What it cannot read sets no limit.
func procLimits(proc fs.FS, memlock uint64) Limits {
	limits := Limits{Memlock: memlock, MaxMappings: Unlimited}
	if n, err := strconv.ParseUint(readLine(proc, "sys/vm/max_map_count"), 10, 64); err == nil {
		limits.MaxMappings = n
	}
	maps, _ := fs.ReadFile(proc, "self/maps")
	limits.Mappings = uint64(bytes.Count(maps, []byte("\n")))

	for line := range strings.Lines(readLine(proc, "self/status")) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "VmPin:":
			kib, _ := strconv.ParseUint(fields[1], 10, 64)
			limits.Pinned = kib << 10
		case "CapEff:":
			caps, _ := strconv.ParseUint(fields[1], 16, 64)
			if caps&(1<<unix.CAP_IPC_LOCK) != 0 && inFirstUserNamespace(proc) {
				limits.Memlock = Unlimited
			}
		}
	}
	return limits
}

// inFirstUserNamespace reports whether this process's capabilities count for
// pinning. Those of root in a rootless container do not.
func inFirstUserNamespace(proc fs.FS) bool {
	uids := strings.Join(strings.Fields(readLine(proc, "self/uid_map")), " ")
	return uids == "" || uids == "0 0 4294967295"
}
