package kernel

import "strings"

// Dir is a directory of sysfs. A file is a function that reads the model, so
// it is never stale, and costs nothing until it is opened.
type Dir struct {
	dirs  map[string]*Dir
	files map[string]func() (string, error)
	links map[string]string
	fill  []func(*Dir)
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
