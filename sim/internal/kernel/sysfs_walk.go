package kernel

// Walk calls visit with the path and text of each file below d that can be
// read, in no particular order.
func (d *Dir) Walk(visit func(path, text string)) { d.walk("", visit) }

func (d *Dir) walk(prefix string, visit func(path, text string)) {
	d.expand()
	for name, show := range d.files {
		if text, err := show(); err == nil {
			visit(prefix+name, text+"\n")
		}
	}
	for name, dir := range d.dirs {
		dir.walk(prefix+name+"/", visit)
	}
}
