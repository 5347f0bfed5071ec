package kernel

// Walk calls visit with the path and text of each file below d that can be
// read, in no particular order. It follows no link.
func (d *Dir) Walk(visit func(path, text string)) {
	d.walk("", func(prefix string, dir *Dir) {
		for name, show := range dir.allFiles {
			if text, err := show(); err == nil {
				visit(prefix+name, text)
			}
		}
	})
}

// WalkLinks calls visit with the path and relative target of each link below
// the root, in no particular order.
func (d *Dir) WalkLinks(visit func(path, target string)) {
	d.walk("", func(prefix string, dir *Dir) {
		for name, target := range dir.links {
			visit(prefix+name, relative(prefix, target))
		}
	})
}

func (d *Dir) walk(prefix string, visit func(prefix string, dir *Dir)) {
	d.expand()
	visit(prefix, d)
	for name, dir := range d.dirs {
		dir.walk(prefix+name+"/", visit)
	}
}
