package sim

// Looks returns how often the misuse checks have read a program's memory.
func (f *Fabric) Looks() uint64 {
	f.clock.Lock()
	defer f.clock.Unlock()
	return f.checker.Looks
}
