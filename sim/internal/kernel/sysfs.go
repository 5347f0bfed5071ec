package kernel

import (
	"strconv"
	"strings"
)

// Dir is a directory of sysfs. A file is a function that reads the model, so
// it is never stale, and costs nothing until it is opened.
type Dir struct {
	dirs  map[string]*Dir
	files map[string]func() (string, error)
	links map[string]string
	fill  []func(*Dir)
	table *table // or nil
}

// table is files that are named by their index. A RoCE port has hundreds, so none has an entry of its own.
type table struct {
	length int
	show   func(index int) (string, error)
}

func (t *table) file(index int) func() (string, error) {
	return func() (string, error) {
		text, err := t.show(index)
		return text + "\n", err
	}
}

// Dir returns the directory at a slash-separated path below d, creating it if
// need be.
func (d *Dir) Dir(path string) *Dir {
	for name := range strings.SplitSeq(path, "/") {
		if d.dirs[name] == nil {
			if d.dirs == nil {
				d.dirs = map[string]*Dir{}
			}
			d.dirs[name] = &Dir{}
		}
		d = d.dirs[name]
	}
	return d
}

// Remove deletes a file, link or directory of d.
func (d *Dir) Remove(name string) {
	d.expand()
	delete(d.dirs, name)
	delete(d.files, name)
	delete(d.links, name)
}

// Link adds a symbolic link. The target is a path from the root of sysfs.
func (d *Dir) Link(name, target string) {
	if d.links == nil {
		d.links = map[string]string{}
	}
	d.links[name] = target
}

// Text adds a file that never changes. Every text gets a final newline.
func (d *Dir) Text(name, text string) { d.Show(name, func() string { return text }) }

// Show adds a file whose text is computed for each reader.
func (d *Dir) Show(name string, show func() string) {
	d.Try(name, func() (string, error) { return show(), nil })
}

// Try adds a file whose reading may fail.
func (d *Dir) Try(name string, show func() (string, error)) {
	d.add(name, func() (string, error) {
		text, err := show()
		return text + "\n", err
	})
}

// Table adds the files 0 to length-1, whose reading may fail. A directory has one at most.
func (d *Dir) Table(length int, show func(index int) (string, error)) { d.table = &table{length, show} }

// file returns how to read a file, or nil if there is none of that name.
func (d *Dir) file(name string) func() (string, error) {
	if d.table != nil {
		if i, err := strconv.Atoi(name); err == nil && i >= 0 && i < d.table.length && name == strconv.Itoa(i) {
			return d.table.file(i)
		}
	}
	return d.files[name]
}

func (d *Dir) allFiles(yield func(name string, show func() (string, error)) bool) {
	for name, show := range d.files {
		if !yield(name, show) {
			return
		}
	}
	for i := 0; d.table != nil && i < d.table.length; i++ {
		if !yield(strconv.Itoa(i), d.table.file(i)) {
			return
		}
	}
}

// Binary adds a file of bytes that never change.
func (d *Dir) Binary(name string, data []byte) {
	d.add(name, func() (string, error) { return string(data), nil })
}

func (d *Dir) add(name string, show func() (string, error)) {
	if d.files == nil {
		d.files = map[string]func() (string, error){}
	}
	d.files[name] = show
}

// Lazily has fill add d's entries when someone first looks inside. Most hosts
// of a large fabric are never looked at.
func (d *Dir) Lazily(fill func(*Dir)) { d.fill = append(d.fill, fill) }

func (d *Dir) expand() {
	fill := d.fill
	d.fill = nil
	for _, f := range fill {
		f(d)
	}
}
