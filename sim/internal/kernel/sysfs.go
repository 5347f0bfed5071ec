package kernel

import (
	"io/fs"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing/fstest"
)

// Dir is a directory of sysfs. A file is a function that reads the model, so
// it is never stale, and costs nothing until it is opened.
type Dir struct {
	dirs  map[string]*Dir
	files map[string]func() (string, error)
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

// Remove deletes a file or directory of d.
func (d *Dir) Remove(name string) {
	d.expand()
	delete(d.dirs, name)
	delete(d.files, name)
}

// Text adds a file that never changes. Every file gets a final newline.
func (d *Dir) Text(name, text string) { d.Show(name, func() string { return text }) }

// Show adds a file whose text is computed for each reader.
func (d *Dir) Show(name string, show func() string) {
	d.Try(name, func() (string, error) { return show(), nil })
}

// Try adds a file whose reading may fail.
func (d *Dir) Try(name string, show func() (string, error)) {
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

// FS returns d as a file system that takes lock to read the model.
func (d *Dir) FS(lock sync.Locker) fs.FS { return sysfs{d, lock} }

type sysfs struct {
	root *Dir
	lock sync.Locker
}

// Open serves a snapshot of one file or listing.
func (s sysfs) Open(name string) (fs.File, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrInvalid}
	}
	s.lock.Lock()
	snapshot, err := s.root.snapshot(name)
	s.lock.Unlock()
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return snapshot.Open(name)
}

func (d *Dir) snapshot(name string) (fstest.MapFS, error) {
	const dirMode, fileMode = fs.ModeDir | 0o555, 0o444
	d.expand()
	for rest := name; rest != "" && rest != "."; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		if show := d.files[element]; show != nil && rest == "" {
			text, err := show()
			return fstest.MapFS{name: {Data: []byte(text + "\n"), Mode: fileMode}}, err
		}
		d = d.dirs[element]
		if d == nil {
			return nil, syscall.ENOENT
		}
		d.expand()
	}
	listing := fstest.MapFS{name: {Mode: dirMode}}
	for child := range d.dirs {
		listing[path.Join(name, child)] = &fstest.MapFile{Mode: dirMode}
	}
	for child, show := range d.files {
		text, _ := show() // a file that cannot be read is still listed
		listing[path.Join(name, child)] = &fstest.MapFile{Data: []byte(text + "\n"), Mode: fileMode}
	}
	return listing, nil
}
