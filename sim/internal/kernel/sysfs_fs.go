package kernel

import (
	"io/fs"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing/fstest"
)

// FS returns the root as a file system that takes lock to read the model.
func (d *Dir) FS(lock sync.Locker) fs.ReadLinkFS { return sysfs{d, lock} }

type sysfs struct {
	root *Dir
	lock sync.Locker
}

// Open serves a snapshot of one file or listing.
func (s sysfs) Open(name string) (fs.File, error) {
	snapshot, err := s.snapshot("open", name, true)
	if err != nil {
		return nil, err
	}
	return snapshot.Open(name)
}

// ReadLink implements [fs.ReadLinkFS].
func (s sysfs) ReadLink(name string) (string, error) {
	snapshot, err := s.snapshot("readlink", name, false)
	if err != nil {
		return "", err
	}
	return snapshot.ReadLink(name)
}

// Lstat implements [fs.ReadLinkFS].
func (s sysfs) Lstat(name string) (fs.FileInfo, error) {
	snapshot, err := s.snapshot("lstat", name, false)
	if err != nil {
		return nil, err
	}
	return snapshot.Lstat(name)
}

func (s sysfs) snapshot(op, name string, followLast bool) (fstest.MapFS, error) {
	if !fs.ValidPath(name) {
		return nil, &fs.PathError{Op: op, Path: name, Err: fs.ErrInvalid}
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	snapshot, err := s.root.snapshot(name, followLast)
	if err != nil {
		return nil, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return snapshot, nil
}

const dirMode, fileMode, linkMode = fs.ModeDir | 0o555, 0o444, fs.ModeSymlink | 0o777

// snapshot returns what is at a path below the root, under that path.
func (d *Dir) snapshot(name string, followLast bool) (fstest.MapFS, error) {
	dir, prefix := d, "" // prefix is dir's path without links
	dir.expand()
	for rest := name; rest != "" && rest != "."; {
		var element string
		element, rest, _ = strings.Cut(rest, "/")
		show, target := dir.file(element), dir.links[element]
		switch {
		case show != nil && rest == "":
			text, err := show()
			return fstest.MapFS{name: {Data: []byte(text), Mode: fileMode}}, err
		case target != "" && rest == "" && !followLast:
			return fstest.MapFS{name: {Data: []byte(relative(prefix, target)), Mode: linkMode}}, nil
		case target != "":
			dir, prefix, rest = d, "", path.Join(target, rest)
		case dir.dirs[element] == nil:
			return nil, syscall.ENOENT
		default:
			dir, prefix = dir.dirs[element], prefix+element+"/"
			dir.expand()
		}
	}
	return dir.listing(name, prefix), nil
}

func (d *Dir) listing(name, prefix string) fstest.MapFS {
	listing := fstest.MapFS{name: {Mode: dirMode}}
	for child := range d.dirs {
		listing[path.Join(name, child)] = &fstest.MapFile{Mode: dirMode}
	}
	for child, target := range d.links {
		listing[path.Join(name, child)] = &fstest.MapFile{Data: []byte(relative(prefix, target)), Mode: linkMode}
	}
	for child, show := range d.allFiles {
		text, _ := show() // a file that cannot be read is still listed
		listing[path.Join(name, child)] = &fstest.MapFile{Data: []byte(text), Mode: fileMode}
	}
	return listing
}

// relative returns the way from a directory, whose path ends in a slash, to a
// target. As in Linux's kernfs_get_target_path, it always ends in the target's name.
func relative(from, target string) string {
	up := ""
	for !strings.HasPrefix(target, from) {
		from, _ = path.Split(strings.TrimSuffix(from, "/"))
		up += "../"
	}
	return up + target[len(from):]
}
