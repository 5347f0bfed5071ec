package hoststate

import (
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// folder is a folder of sysfs. Drivers differ in which files they have, and in
// what those hold, so a file that cannot be read is only a value that is absent.
type folder struct {
	sys  fs.FS
	path string
}

func deviceFolder(h host.Host, name string) folder {
	return folder{h.Sysfs(), path.Join("class/infiniband", name)}
}

func (f folder) sub(elem ...string) folder {
	return folder{f.sys, path.Join(f.path, path.Join(elem...))}
}

func (f folder) text(elem ...string) string {
	text, _ := fs.ReadFile(f.sys, f.sub(elem...).path)
	return strings.TrimSpace(string(text))
}

// number reads the start of "4: ACTIVE" or "2.5 Gb/sec (1X SDR)", or gives zero.
func (f folder) number(name string) float64 {
	digits, _, _ := strings.Cut(f.text(name), " ")
	n, _ := strconv.ParseFloat(strings.TrimSuffix(digits, ":"), 64)
	return n
}

// count stores a counter's file under its name, if it holds a number.
func (f folder) count(into map[string]uint64, name string) {
	if n, err := strconv.ParseUint(f.text(name), 10, 64); err == nil {
		into[path.Base(name)] = n
	}
}

func (f folder) list(name string) (names []string) {
	entries, _ := fs.ReadDir(f.sys, f.sub(name).path)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// resolve returns where the folder really is, if it is a symbolic link.
func (f folder) resolve() folder {
	target, err := fs.ReadLink(f.sys, f.path)
	if err != nil {
		return f
	}
	return f.sub("..", target)
}
